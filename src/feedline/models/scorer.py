"""The one scorer. Checkpoint choice, metrics.json, predictions and the report all come from its tally."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from feedline.core.target import Tally, Target
from feedline.delivery.nodes import from_all
from feedline.digests import Array


@dataclass
class Scorer:
    """Keeps a few numbers for each row, so the result is exact however the rows were shared among processes."""

    planned: list[Array] | None = None  # the rows of each batch, for batches that do not carry them
    outputs: bool = False  # also keep the model's whole output for each row
    tally: Tally = field(default_factory=dict)  # of the last pass
    _batches: list[dict[str, torch.Tensor]] = field(default_factory=list)

    def begin(self) -> None:
        self._batches = []

    def add(self, target: Target, logits: torch.Tensor, batch: dict[str, torch.Tensor], step: int) -> None:
        counted = target.tally(logits, batch["label"])
        if "row" in batch or self.planned is not None:
            counted["row"] = (
                batch["row"] if self.planned is None or "row" in batch else torch.tensor(self.planned[step])
            )
        self._batches.append(counted | ({"outputs": target.predict(logits.float())} if self.outputs else {}))

    def end(self, processes: int) -> Tally:
        """Every process gets all rows. The numbers leave the device only now, so that no step waits for it."""
        names = self._batches[0] if self._batches else ()
        own = {name: torch.cat([batch[name] for batch in self._batches]).cpu().numpy() for name in names}
        self.tally, self._batches = pooled(from_all(own) if processes > 1 else [own]), []
        return self.tally


def pooled(tallies: list[Tally]) -> Tally:
    """Several tallies as one, in the order of the rows. Rows that have no number are given one."""
    tallies = [tally for tally in tallies if tally]
    if not tallies:
        return {}
    whole = {name: np.concatenate([tally[name] for tally in tallies]) for name in tallies[0]}
    order = np.argsort(whole.setdefault("row", np.arange(len(whole["loss"]))), kind="stable")
    return {name: values[order] for name, values in whole.items()}


def metrics_of(target: Target, tally: Tally) -> dict[str, Any]:
    """With no `group` in the tally, each row counts as one."""
    groups = tally.get("group", tally["row"])
    return {"rows": len(groups), "groups": len(np.unique(groups)), **target.metrics(tally, groups)}

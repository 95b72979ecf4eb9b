"""The one scorer. Checkpoint choice, metrics.json, predictions and the report all come from its tally."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from feedline.core import Batch, DataModule, Tally, Target
from feedline.delivery.nodes import from_all
from feedline.digests import Array
from feedline.errors import DataError
from feedline.models.batches import logits_of


@dataclass
class Scorer:
    """Keeps a few numbers for each row, so the result is exact however the rows were shared among processes."""

    rows: Array | None = None  # for batches that do not carry theirs: each process gets the next stretch of these
    tally: Tally = field(default_factory=dict)  # of the last pass
    batches: list[dict[str, torch.Tensor]] = field(default_factory=list)

    def add(self, target: Target, logits: torch.Tensor, batch: dict[str, torch.Tensor]) -> None:
        counted = target.tally(logits, batch)
        self.batches.append(counted | ({"row": batch["row"]} if "row" in batch else {}))

    def end(self, processes: int) -> Tally:
        """Every process gets all rows. The numbers leave the device only now, so that no step waits for it."""
        names = self.batches[0] if self.batches else ()
        own = {name: torch.cat([batch[name] for batch in self.batches]).cpu().numpy() for name in names}
        self.tally, self.batches = pooled(from_all(own) if processes > 1 else [own], self.rows), []
        return self.tally


def pooled(tallies: list[Tally], rows: Array | None = None) -> Tally:
    """Several tallies as one, in the order of the rows."""
    tallies = [tally for tally in tallies if tally]
    if not tallies:
        return {}
    whole = {name: np.concatenate([tally[name] for tally in tallies]) for name in tallies[0]}
    if len(whole.setdefault("row", np.arange(len(whole["loss"])) if rows is None else rows)) != len(whole["loss"]):
        raise DataError("The loader does not give each row of the split once. Run check_datamodule on the module.")
    order = np.argsort(whole["row"], kind="stable")
    return {name: values[order] for name, values in whole.items()}


def predicted(
    task: torch.nn.Module, target: Target, chosen: dict[str, Any], batch: Batch, data: DataModule | None = None
) -> torch.Tensor:
    """A batch's outputs as a person would use them, such as calibrated probabilities."""
    logits = logits_of(task, batch, data)
    return target.predict(logits / chosen["temperature"] if "temperature" in chosen else logits, batch)


def metrics_of(target: Target, tally: Tally) -> dict[str, Any]:
    """With no `group` in the tally, each row counts as one."""
    groups = tally.get("group", tally["row"])
    about = {"target": target.state()["name"], "rows": len(groups), "groups": len(np.unique(groups))}
    metrics = about | {"loss": float(tally["loss"].mean(dtype=np.float64))} | target.metrics(tally, groups)
    if "baseline" in tally:  # what repeating the last value scores
        repeated, first = target.metrics(tally | {"prediction": tally["baseline"]}, groups), target.headline[0]
        keys = first, f"{first}_interval", "macro_f1", "rmse", "r2"
        metrics["baseline"] = {key: repeated[key] for key in keys if key in repeated}
    return metrics

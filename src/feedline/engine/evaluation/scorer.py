"""The one scorer. Checkpoint choice, metrics.json, predictions and the report all come from its tally."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from feedline.data.base import DataModule
from feedline.engine.core import Results, Target
from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.evaluation.batches import logits_of
from feedline.engine.loading.collate import Batch
from feedline.engine.loading.nodes import from_all


@dataclass
class Scorer:
    """Keeps a few numbers for each row, so the result is exact however the rows were shared among processes."""

    rows: Array | None = None  # for batches that do not carry theirs: each process gets the next stretch of these
    results: Results = field(default_factory=dict)  # of the last pass
    batches: list[dict[str, torch.Tensor]] = field(default_factory=list)

    def add(self, target: Target, logits: torch.Tensor, batch: dict[str, torch.Tensor]) -> None:
        counted = target.results(logits, batch)
        self.batches.append(counted | ({"row": batch["row"]} if "row" in batch else {}))

    def end(self, processes: int) -> Results:
        """Every process gets all rows. The numbers leave the device only now, so that no step waits for it."""
        names = self.batches[0] if self.batches else ()
        own = {name: torch.cat([batch[name] for batch in self.batches]).cpu().numpy() for name in names}
        self.results, self.batches = pooled(from_all(own) if processes > 1 else [own], self.rows), []
        return self.results


def pooled(split_results: list[Results], rows: Array | None = None) -> Results:
    """Several tallies as one, in the order of the rows."""
    split_results = [results for results in split_results if results]
    if not split_results:
        return {}
    whole = {name: np.concatenate([results[name] for results in split_results]) for name in split_results[0]}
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


def metrics_of(target: Target, results: Results) -> dict[str, Any]:
    """With no `group` in the tally, each row counts as one."""
    groups = results.get("group", results["row"])
    about = {"target": target.state()["name"], "rows": len(groups), "groups": len(np.unique(groups))}
    metrics = about | {"loss": float(results["loss"].mean(dtype=np.float64))} | target.metrics(results, groups)
    if "baseline" in results:  # what repeating the last value scores
        repeated, first = target.metrics(results | {"prediction": results["baseline"]}, groups), target.headline[0]
        keys = first, f"{first}_interval", "macro_f1", "rmse", "r2"
        metrics["baseline"] = {key: repeated[key] for key in keys if key in repeated}
    return metrics

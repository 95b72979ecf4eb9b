"""The one task: loss, optimiser and scorer around a network. The data's target says what is learnt."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch
from lightning import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import nn

from feedline.engine.core import Target
from feedline.engine.errors import DataError
from feedline.engine.evaluation.batches import apply, as_dict, logits_of
from feedline.engine.evaluation.scorer import Scorer, metrics_of, predicted
from feedline.engine.loading.collate import Batch
from feedline.engine.loading.loader import Loader
from feedline.engine.loading.trainer import given_data, running
from feedline.engine.targets.classes import Classes

WARM_UP = 0.15  # of all steps
MOST_CLASSES_LOGGED = 30  # one curve each; metrics.json has them all
FEATURES = "body_features"  # in a batch, in place of its input
Sizes = dict[str, Any]  # all that a body needs to build its network again from a checkpoint


class Body:
    """Where a task's network comes from, unless it is given one."""

    def check(self, data: Any, sizes: Sizes) -> None:
        """Refuse data that does not suit it."""

    def build(self, sizes: Sizes) -> nn.Module:
        raise NotImplementedError

    def learning_rates(self, net: nn.Module) -> dict[nn.Parameter, float]:
        """For the weights that are not to have the task's own."""
        return {}

    def before_step(self, net: nn.Module) -> None:
        """Called before each training step."""

    def before_validation(self, task: "Task", data: Any) -> None:
        """Called before each validation while training."""


class Task(LightningModule):
    """`Classifier` and `Pretrained` are presets of this, and explain its options."""

    def __init__(
        self,
        net: nn.Module | None = None,
        body: Body | None = None,
        lr: float = 3e-3,
        weight_decay: float = 0.05,
        label_smoothing: float = 0.1,
        mix: bool = False,
    ) -> None:
        super().__init__()
        if lr <= 0 or weight_decay < 0 or not 0 <= label_smoothing < 1:
            raise DataError("The model needs lr above 0, weight_decay of 0 or more, and label_smoothing in [0, 1).")
        self.net, self.body, self.scorer = net, body or Body(), Scorer()
        self.lr, self.weight_decay, self.label_smoothing, self.mix = lr, weight_decay, label_smoothing, mix
        self.sizes: Sizes = {}
        self.chosen: dict[str, Any] = {}  # on the validation rows, such as thresholds or a temperature
        self.logs_scores = True
        self.class_weights: torch.Tensor | None
        self.register_buffer("class_weights", None, persistent=False)
        nn.Module.register_state_dict_post_hook(self, _note_sizes)
        nn.Module.register_load_state_dict_pre_hook(self, _build_to_noted_sizes)

    def setup(self, stage: str) -> None:
        if stage == "fit" and getattr(self._data, "balance", None) == "loss":
            self.class_weights = self._data.class_weights
        if stage == "fit" and not self.sizes:  # otherwise the sizes come with the checkpoint
            self._build(self._measure(self._data))

    def configure_model(self) -> None:
        """`WeightAveraging` copies the model before `setup`, and calls this first."""
        if running(self._trainer) and self.trainer.state.fn == "fit":
            Task.setup(self, "fit")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["sizes"], checkpoint["chosen"] = self.sizes, self.chosen

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.chosen = checkpoint.get("chosen", {})
        if not self.sizes:
            self._build(checkpoint["sizes"])

    def forward(self, input: torch.Tensor, length: torch.Tensor | None = None) -> torch.Tensor:
        if self.net is None:  # scored before any training, and with no checkpoint
            with torch.inference_mode(False):  # or these weights could never be trained
                self._build(self._measure(self._data))
                self.trainer.precision_plugin.convert_module(self).to(input.device).train(self.training)
        assert self.net is not None
        return apply(self.net, input, length)

    def epochs(self, data: Any) -> tuple[int, int, int]:
        """A run takes so many steps by default, within these numbers of epochs."""
        return target_of(data).epochs

    def stored_batches(self, loader: Loader) -> Iterator[Batch] | None:
        """In place of a loader's own batches, those that hold what a frozen body has made of their rows."""
        return self.net.stored_batches(loader) if isinstance(self.net, Task) else None

    def finish(self, batch: Batch) -> torch.Tensor:
        """The logits of one of those."""
        assert isinstance(self.net, Task)
        return self.net.finish(batch)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        assert self.net is not None
        self.body.before_step(self.net)

    def training_step(self, batch: Any, batch_idx: int) -> torch.Tensor:
        parts, target = self._parts(batch), self._target
        labels, cut = parts["label"], 0
        if self.mix and (input := parts["input"]).ndim == 4 and isinstance(target, Classes):
            cut = int(torch.randint(input.shape[3] // 2 + 1, ()))  # so that no one place decides the class
            parts["input"] = torch.cat([input[..., :cut].roll(1, 0), input[..., cut:]], dim=3)
        logits = self.finish(parts) if FEATURES in parts else self(parts["input"], parts.get("length"))
        loss = target.loss(logits, labels, self.label_smoothing, self.class_weights)
        if cut:
            other = target.loss(logits, labels.roll(1, 0), self.label_smoothing, self.class_weights)
            loss = torch.lerp(loss, other, cut / input.shape[3])
        self.log(
            "train/loss", loss, on_step=False, on_epoch=True, prog_bar=True, batch_size=len(labels), sync_dist=True
        )
        return loss

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        parts = self._parts(batch)
        if len(parts["label"]):  # with fewer rows than processes, some get an empty batch
            self.scorer.add(self._target, self.finish(parts) if FEATURES in parts else logits_of(self, parts), parts)

    test_step = validation_step

    def predict_step(self, batch: Any, batch_idx: int) -> torch.Tensor:
        parts = self._parts(batch)
        if not len(parts["label"]):
            return torch.zeros(0, len(self._target.names), device=self.device)
        return predicted(self, self._target, self.chosen, parts)

    def on_validation_start(self) -> None:
        if self.trainer.state.fn == "fit":
            self.body.before_validation(self, self._data)

    def on_validation_epoch_start(self) -> None:
        self.scorer.batches.clear()  # of a pass that was interrupted

    on_test_epoch_start = on_validation_epoch_start

    def on_validation_epoch_end(self) -> None:
        self._log_scores("val")

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def configure_optimizers(self) -> OptimizerLRScheduler:
        assert self.net is not None
        rates = self.body.learning_rates(self.net)
        together: dict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
        for weight in self.parameters():
            if weight.requires_grad:
                together[rates.get(weight, self.lr), self.weight_decay * (weight.ndim > 1)].append(weight)
        groups = [{"params": weights, "lr": lr, "weight_decay": decay} for (lr, decay), weights in together.items()]
        half = any(weight.dtype == torch.float16 for weight in self.parameters())  # in which the usual eps is 0
        optimizer = torch.optim.AdamW(groups, self.lr, eps=1e-3 if half else 1e-8)
        steps = self.trainer.estimated_stepping_batches

        def share(step: int) -> float:
            if not 0 < steps < math.inf:
                return 1
            return min((step + 1) / (WARM_UP * steps), 0.5 + 0.5 * math.cos(math.pi * min(step / steps, 1)))

        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, share)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    @property
    def _data(self) -> Any:
        """The DataModule, also where the Trainer was given one of its loaders in its place."""
        given = given_data(self._trainer) if self._trainer else None
        return given.sampler.module if isinstance(given, Loader) else getattr(self._trainer, "datamodule", None)

    @property
    def _target(self) -> Target:
        return target_of(self._data, self.sizes.get("num_classes", 0))

    def _parts(self, batch: Any) -> dict[str, torch.Tensor]:
        if isinstance(batch, dict) and FEATURES in batch:
            return batch
        return as_dict(batch, getattr(self._data, "batch_keys", None))

    def _measure(self, data: Any) -> Sizes:
        if not (target := target_of(data)).scored:
            raise DataError("With target own, the loss is yours. Give a LightningModule of your own as the model.")
        if not (outputs := len(target.names)):
            raise DataError("The model sizes itself from the data. Pass the Trainer a datamodule that has num_classes.")
        batch = data.example_batch() if hasattr(data, "example_batch") else next(iter(data.train_dataloader()))
        input, vocab_size = as_dict(batch)["input"], getattr(data, "vocab_size", None)
        if self.net is None and not input.is_floating_point() and input.ndim < 4 and not vocab_size:
            raise DataError(
                f"The inputs are {input.dtype}. Give floats or, for token ids, give the datamodule a vocab_size."
            )
        sizes = {"shape": list(input.shape[1:]), "num_classes": outputs, "vocab_size": vocab_size}
        sizes |= {"target": target.state()["name"], "dense": target.geometry == "paired"}  # for each pixel or step
        if (learnt := getattr(data, "fitted_state", lambda: None)()) and "continued" in learnt.statistics:
            sizes["continued"] = learnt.statistics[
                "continued"
            ]  # the label is that of a row's last step, or of a later one
        self.body.check(data, sizes)
        return sizes

    def _build(self, sizes: Sizes) -> None:
        self.sizes = sizes
        if self.net is None:
            self.net = self.body.build(sizes)

    def _log_scores(self, split: str) -> None:
        results, target = self.scorer.end(self.trainer.world_size), self._target
        if not results:
            return
        if split == "val" and not self.trainer.sanity_checking:
            self.chosen = target.choose(results)
        self.scorer.results = results = target.decide(results, self.chosen)
        if self.logs_scores:
            metrics = metrics_of(target, results)
            keys = dict.fromkeys([target.headline[0], "macro_f1", "loss"])
            main = {f"{split}/{key}": metrics[key] for key in keys if key in metrics}
            each = metrics.get("per_class", {}) if len(target.names) <= MOST_CLASSES_LOGGED else {}
            details = {f"{split}_f1/{name}": one.get("f1", one.get("dice")) for name, one in each.items()}
            # All processes have the same figures, and the largest of equals is not rounded as their mean would be.
            self.log_dict(main, prog_bar=True, sync_dist=True, reduce_fx="max")
            self.log_dict(details, sync_dist=True, reduce_fx="max")


def _note_sizes(task: Task, weights: Any, prefix: str, notes: dict[str, Any]) -> None:
    """Under ddp_fork and ddp_spawn only the children build the network, and only a state dict comes back."""
    notes["sizes"], notes["chosen"] = task.sizes, task.chosen


def _build_to_noted_sizes(task: Task, weights: Any, prefix: str, notes: dict[str, Any], *_: Any) -> None:
    task.chosen = notes.get("chosen", task.chosen)
    if notes.get("sizes") and not task.sizes:
        task._build(dict(notes["sizes"]))


def target_of(data: Any, outputs: int = 0) -> Target:
    """That of a Feedline DataModule. Any other has classes, which may have names."""
    if learnt := getattr(data, "fitted_state", lambda: None)():
        target: Target = learnt.target
        return target
    count, names = int(getattr(data, "num_classes", None) or outputs), getattr(data, "classes", None)
    return Classes(tuple(map(str, range(count) if names is None or len(names) < count else names)))

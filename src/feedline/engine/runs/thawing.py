"""Train the weights that a callback thaws in mid-run, with or without Lightning's `BaseFinetuning`."""

from collections import defaultdict
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import BaseFinetuning
from torch import nn
from torch.optim import Optimizer

from feedline.engine.contract import HasLearningRates

THAWED_RATE = 0.01  # of the highest learning rate, for a pretrained backbone that has none of its own
PER_GROUP = "lr_lambdas", "min_lrs", "base_momentums", "max_momentums"  # lists that torch's schedulers keep


def has_finetuning(trainer: Trainer) -> bool:
    return any(isinstance(callback, BaseFinetuning) for callback in trainer.callbacks)  # type: ignore[attr-defined]


def thawing_callbacks(model: LightningModule) -> list[Callback]:
    """For `configure_callbacks` of a model that builds its network in `configure_model`.

    `BaseFinetuning` freezes layers in its `setup`, which comes before the model's, so the network is built ahead of it.
    """
    callbacks = model.trainer.callbacks  # type: ignore[attr-defined]
    if has_finetuning(model.trainer) and not any(isinstance(callback, _BuildFirst) for callback in callbacks):
        callbacks.insert(0, _BuildFirst())
    return [TrainThawed()]


class _BuildFirst(Callback):
    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit":
            pl_module.configure_model()


class TrainThawed(Callback):
    """Adds thawed weights to the optimiser and its schedule, averages their gradients, and thaws them on resuming."""

    def __init__(self) -> None:
        self.thawed: list[str] = []  # the names of all that were frozen at the start, and are no longer
        self.groups: list[list[str]] = []  # those that this callback added to the optimiser
        self._frozen: dict[str, nn.Parameter] = {}
        self._weights: dict[str, nn.Parameter] = {}
        self._restored: dict[str, Any] = {"thawed": [], "groups": []}

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Lightning loads the optimiser's state after this, and needs all its groups to be there."""
        self._weights = dict(pl_module.named_parameters())
        self.thawed, self.groups = list(self._restored["thawed"]), list(self._restored["groups"])
        self._restored = {"thawed": [], "groups": []}
        for name in self.thawed:
            self._weights[name].requires_grad_()
        self._frozen = {name: weight for name, weight in self._weights.items() if not weight.requires_grad}
        for names in self.groups:
            if self._weights[names[0]] not in _weights_of(trainer.optimizers[0]):
                trainer.optimizers[0].add_param_group({"params": [self._weights[name] for name in names]})

    def on_before_backward(self, trainer: Trainer, pl_module: LightningModule, loss: torch.Tensor) -> None:
        if len(trainer.optimizers) != 1:
            return
        optimizer = trainer.optimizers[0]
        if thawed := [name for name, weight in self._frozen.items() if weight.requires_grad]:
            self.thawed += thawed
            self._frozen = {name: weight for name, weight in self._frozen.items() if not weight.requires_grad}
            held = _weights_of(optimizer)
            self._add_groups([name for name in thawed if self._weights[name] not in held], optimizer, pl_module)
        for config in trainer.lr_scheduler_configs if self.thawed else ():
            _extend_schedule(config.scheduler, optimizer.param_groups)

    def on_after_backward(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """DDP averages only the gradients of the weights that were trainable when it began."""
        for name in self.thawed if trainer.world_size > 1 else ():
            if (gradient := self._weights[name].grad) is not None:
                gradient.copy_(trainer.strategy.reduce(gradient, reduce_op="mean"))

    def state_dict(self) -> dict[str, Any]:
        thawed = [name for name in self.thawed if self._weights[name].requires_grad]  # some may be frozen again
        return {"thawed": thawed, "groups": list(self.groups)} if self.thawed else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._restored = state_dict

    def _add_groups(self, names: list[str], optimizer: Optimizer, model: LightningModule) -> None:
        rates = model.learning_rates() if isinstance(model, HasLearningRates) else {}
        highest = max(map(_peak_rate, optimizer.param_groups))
        groups: dict[tuple[float, bool], list[str]] = defaultdict(list)
        for name in names:
            weight = self._weights[name]
            groups[rates.get(weight, highest) or THAWED_RATE * highest, weight.ndim > 1].append(name)
        decays = [group.get("weight_decay", 0) for group in optimizer.param_groups]
        for (rate, is_matrix), members in groups.items():
            group = {"params": [self._weights[name] for name in members], "lr": rate}
            optimizer.add_param_group(group | {"weight_decay": max(decays) if is_matrix else min(decays)})
            self.groups.append(members)


def _weights_of(optimizer: Optimizer) -> set[nn.Parameter]:
    return {weight for group in optimizer.param_groups for weight in group["params"]}


def _peak_rate(group: dict[str, Any]) -> float:
    return float(group.get("max_lr", group.get("initial_lr", group["lr"])))


def _extend_schedule(scheduler: Any, groups: list[dict[str, Any]]) -> None:
    """Have new groups follow the first one's schedule, each with its own rate as the highest."""
    first = groups[0]
    for at, group in enumerate(groups):
        scale = _peak_rate(group) / (_peak_rate(first) or 1)
        if missing := first.keys() - group.keys():
            group.update({key: first[key] * scale if key.endswith("_lr") else first[key] for key in missing})
            group["lr"] = first["lr"] * scale
        for name in ("base_lrs", "max_lrs", *PER_GROUP):
            values = getattr(scheduler, name, None)
            if values is not None and len(values) == at:
                values.append(values[0] if name in PER_GROUP else values[0] * scale)

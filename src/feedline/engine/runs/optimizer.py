"""`--optimizer` and `--lr_scheduler`, which replace those of a model's `configure_optimizers`."""

from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.cli import ReduceLROnPlateau, instantiate_class
from torch.optim import Optimizer
from torch.optim.lr_scheduler import CyclicLR, OneCycleLR

from feedline.engine.contract import HasLearningRates
from feedline.engine.errors import DataError, cause
from feedline.engine.runs.thawing import has_finetuning
from feedline.engine.saved import class_at

Choice = dict[str, Any] | None  # a class_path with its init_args


def replace_optimizers(model: LightningModule, optimizer: Choice, scheduler: Choice, interval: str | None) -> None:
    """Override the model's `configure_optimizers` with the given optimizer, scheduler or both.

    LightningCLI instantiates them at once. Here that waits for the Trainer, as the network may not be built yet.
    """
    original = model.configure_optimizers

    def configure_optimizers() -> Any:
        instance = _instantiate(optimizer, _parameter_groups(model)) if optimizer else _only_optimizer(original())
        if scheduler is None:
            return instance
        arguments = _keeping_own_rates(scheduler.get("init_args", {}), instance, model)
        cls = class_at(scheduler["class_path"])
        chosen = interval or ("step" if issubclass(cls, OneCycleLR | CyclicLR) else "epoch")
        if issubclass(cls, OneCycleLR):
            arguments, chosen = _one_cycle(arguments, interval, model.trainer)
        made = _instantiate(scheduler | {"init_args": arguments}, instance)
        monitor = {"monitor": made.monitor} if isinstance(made, ReduceLROnPlateau) else {}
        return {"optimizer": instance, "lr_scheduler": {"scheduler": made, "interval": chosen, **monitor}}

    model.configure_optimizers = configure_optimizers  # type: ignore[method-assign]


def _keeping_own_rates(arguments: dict[str, Any], optimizer: Optimizer, model: LightningModule) -> dict[str, Any]:
    """A scheduler's one rate would apply to every group. Scale it for a backbone, which then peaks at `body_lr`."""
    rates = model.learning_rates() if isinstance(model, HasLearningRates) else {}
    own = [rates.get(group["params"][0]) for group in optimizer.param_groups]
    if not any(own):
        return arguments
    if arguments.get("eta_min", 0) > min(filter(None, own)):
        raise DataError("The scheduler's eta_min is above body_lr, so it would raise the backbone's rate. Lower it.")
    peak = arguments.get("max_lr") or max(group["lr"] for group in optimizer.param_groups)
    names = [name for name in ("max_lr", "base_lr", "min_lr") if isinstance(arguments.get(name), int | float)]
    if isinstance(peak, list):
        return arguments
    return arguments | {name: [arguments[name] * (rate or peak) / peak for rate in own] for name in names}


def _one_cycle(arguments: dict[str, Any], interval: str | None, trainer: Trainer) -> tuple[dict[str, Any], str]:
    """Fill in the length of `OneCycleLR`, and say whether it counts steps or epochs."""
    steps, epochs = int(trainer.estimated_stepping_batches), trainer.max_epochs or 0
    total = arguments.get("total_steps") or (arguments.get("epochs") or 0) * (arguments.get("steps_per_epoch") or 0)
    interval = interval or ("epoch" if 0 < total <= epochs + 1 < steps else "step")
    needed = steps if interval == "step" else epochs
    if not total:
        return arguments | {"total_steps": needed}, interval
    if total < needed and not trainer.ckpt_path:
        raise DataError(
            f"OneCycleLR would end after {total:,} of the run's {needed:,} {interval}s. Leave out total_steps, epochs "
            "and steps_per_epoch, and it fits the run."
        )
    return arguments, interval


def _instantiate(choice: dict[str, Any], first_argument: Any) -> Any:
    try:
        return instantiate_class(first_argument, choice)
    except (TypeError, ValueError) as error:
        raise DataError(f"{choice['class_path']} cannot be made with these options: {cause(error)}") from None


def _parameter_groups(model: LightningModule) -> list[dict[str, Any]]:
    """One parameter group for each learning rate, so that a pretrained backbone keeps its `body_lr`."""
    rates = model.learning_rates() if isinstance(model, HasLearningRates) else {}
    groups: dict[float | None, list[Any]] = {}
    for weight in model.parameters():
        # A user's module may unfreeze its layers later. A backbone's, and those of `BaseFinetuning`, are added then.
        if weight.requires_grad or not (weight in rates or has_finetuning(model.trainer)):
            groups.setdefault(rates.get(weight), []).append(weight)
    return [{"params": weights} | ({} if lr is None else {"lr": lr}) for lr, weights in groups.items()]


def _only_optimizer(configured: Any) -> Optimizer:
    """Extract the single optimizer from any of the forms that `configure_optimizers` may return."""
    found = configured
    if isinstance(found, tuple | list) and found and isinstance(found[0], tuple | list):
        found = found[0]
    if isinstance(found, tuple | list) and len(found) == 1:
        found = found[0]
    found = found["optimizer"] if isinstance(found, dict) else found
    if not isinstance(found, Optimizer):
        raise DataError("--lr_scheduler needs one optimizer, which the model does not have. Give --optimizer too.")
    # The model's own scheduler has already scaled the rates for its first step.
    for group in found.param_groups:
        group["lr"] = group.pop("initial_lr", group["lr"])
    return found

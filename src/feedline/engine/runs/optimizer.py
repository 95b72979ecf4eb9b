"""`--optimizer` and `--lr_scheduler`, which replace those of a model's `configure_optimizers`."""

from typing import Any

from lightning import LightningModule
from lightning.pytorch.cli import LightningCLI, instantiate_class
from torch.optim import Optimizer

from feedline.engine.contract import HasLearningRates
from feedline.engine.errors import DataError, cause

Choice = dict[str, Any] | None  # a class_path with its init_args


def replace_optimizers(model: LightningModule, optimizer: Choice, scheduler: Choice) -> None:
    """Override the model's `configure_optimizers` with the given optimizer, scheduler or both.

    LightningCLI instantiates them at once. Here that waits for the Trainer, as the network may not be built yet.
    """
    original = model.configure_optimizers

    def configure_optimizers() -> Any:
        instance = _instantiate(optimizer, _parameter_groups(model)) if optimizer else _only_optimizer(original())
        return LightningCLI.configure_optimizers(
            model, instance, _instantiate(scheduler, instance) if scheduler else None
        )

    model.configure_optimizers = configure_optimizers  # type: ignore[method-assign]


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
        if weight.requires_grad or weight not in rates:  # a user's module may unfreeze its layers later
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

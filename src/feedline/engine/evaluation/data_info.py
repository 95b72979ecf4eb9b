"""What a model can learn of its DataModule, be that one of Feedline's or any other."""

from typing import Any

import torch
from lightning import Callback, LightningModule

from feedline.engine.contract import HasClassCount, HasClassNames, HasVocabulary, SizedByData, Sizes
from feedline.engine.core import Target
from feedline.engine.datamodule.managed import ManagedData
from feedline.engine.loading.loader import Loader
from feedline.engine.loading.trainer import given_data, trainer_of
from feedline.engine.targets.classes import Classes


def ours(data: object) -> ManagedData | None:
    """The DataModule if it is Feedline's. This is the one place that tells the two apart."""
    return data if isinstance(data, ManagedData) else None


def datamodule_of(model: LightningModule) -> Any:
    """The model's DataModule, also where the Trainer was given one of its loaders in its place. Or None."""
    trainer = trainer_of(model)
    if trainer is None:
        return None
    given = given_data(trainer)
    return given.sampler.module if isinstance(given, Loader) else trainer.datamodule  # type: ignore[attr-defined]


def data_target(data: object, outputs: int = 0) -> Target:
    """The target of a Feedline DataModule. Any other has classes: its `num_classes`, or else `outputs`."""
    module = ours(data)
    if module and (fitted := module.fitted_state()):
        return fitted.target
    count = int(data.num_classes or outputs) if isinstance(data, HasClassCount) else outputs
    names = data.classes if isinstance(data, HasClassNames) else None
    return Classes(tuple(map(str, range(count) if names is None or len(names) < count else names)))


def target_of(model: LightningModule) -> Target:
    """What this model is learning. `target.name` says which type, and `target.names` has the classes."""
    outputs = model.sizes.get("num_classes", 0) if isinstance(model, SizedByData) else 0
    return data_target(datamodule_of(model), outputs)


def loss_weights(model: LightningModule) -> torch.Tensor | None:
    """Each class's weight, [K], if the option `balance` asks for a weighted loss."""
    module = ours(datamodule_of(model))
    weights: torch.Tensor | None = module.class_weights if module and module.balance == "loss" else None
    return weights


def data_callbacks(model: LightningModule) -> list[Callback]:
    """The callbacks that the DataModule has for the default networks."""
    module = ours(datamodule_of(model))
    return module.model_callbacks() if module else []


def declared_sizes(data: object) -> Sizes:
    """`num_classes`, `vocab_size` and `num_features`, each None unless the DataModule has it."""
    module = ours(data)
    return {
        "num_classes": data.num_classes if isinstance(data, HasClassCount) else None,
        "vocab_size": data.vocab_size if isinstance(data, HasVocabulary) else None,
        "num_features": module.num_features if module else None,
    }

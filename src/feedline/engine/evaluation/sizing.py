"""For a model that builds its network from the data: measuring the data, and keeping the sizes with the weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning import LightningModule
from torch import nn

from feedline.engine.contract import Sizes
from feedline.engine.errors import DataError
from feedline.engine.evaluation.batches import as_dict
from feedline.engine.evaluation.data_info import data_target, datamodule_of, declared_sizes, ours

FURTHER_SIZES = "num_features", "array_shape", "part_mark", "continued"  # those that only some data has


def measure_data(model: LightningModule) -> Sizes:
    """The sizes of the model's data, as plain values.

    Returns:
        `shape` of one input, `dtype`, `num_classes`, `vocab_size` or None, `target` by its name, and `dense` if there
        is a label for each pixel or step. Also any of `FURTHER_SIZES` that its statistics have.
    """
    data = datamodule_of(model)
    target = data_target(data)
    if not target.scored:
        raise DataError("With target own, the loss is yours. Give a LightningModule of your own as the model.")
    if not target.names:
        raise DataError("The model sizes itself from the data. Pass the Trainer a datamodule that has num_classes.")
    module = ours(data)
    input = as_dict(module.example_batch() if module else next(iter(data.train_dataloader())))["input"]
    if not torch.is_tensor(input):
        raise DataError(
            "The transform gives several views, and this model takes one. Give a LightningModule of your own."
        )
    sizes = {
        "shape": list(input.shape[1:]),
        "dtype": str(input.dtype),
        "num_classes": len(target.names),
        "vocab_size": declared_sizes(data)["vocab_size"],
        "target": target.name,
        "dense": target.geometry == "paired",
    }
    statistics = module.for_training().statistics if module else {}
    return sizes | {name: statistics[name] for name in FURTHER_SIZES if name in statistics}


@contextmanager
def building_late(model: LightningModule) -> Iterator[None]:
    """For a network that is made in the middle of `validate`, `test` or `predict`, with no training before."""
    with torch.inference_mode(False):  # or its weights could never be trained
        yield
        model.trainer.precision_plugin.convert_module(model).to(model.device).train(model.training)


def keep_sizes_in_state_dict(model: nn.Module) -> None:
    """Have `state_dict` carry `sizes` and `calibration`, and `load_state_dict` build the network from them.

    Under ddp_fork and ddp_spawn only the children build the network, and only a state dict comes back.
    """
    nn.Module.register_state_dict_post_hook(model, _write_metadata)
    nn.Module.register_load_state_dict_pre_hook(model, _read_metadata)


def save_sizes(model: Any, stored: dict[str, Any]) -> None:
    """Write `sizes` and `calibration` into a checkpoint, under the keys of its format."""
    stored["sizes"] = model.sizes
    stored["chosen"] = model.calibration


def load_sizes(model: Any, stored: dict[str, Any]) -> None:
    """Read them back, and build the network unless that has been done."""
    model.calibration = stored.get("chosen", model.calibration)
    # A checkpoint's own calibration is final. That in its state dict, which is loaded next, may be from before it.
    getattr(stored.get("state_dict"), "_metadata", {}).get("", {}).pop("chosen", None)
    if stored.get("sizes") and not model.sizes:
        model.build(dict(stored["sizes"]))


def _write_metadata(model: nn.Module, weights: Any, prefix: str, metadata: dict[str, Any]) -> None:
    save_sizes(model, metadata)


def _read_metadata(model: nn.Module, weights: Any, prefix: str, metadata: dict[str, Any], *_: Any) -> None:
    load_sizes(model, metadata)

"""Start from any timm model. The weights, not the data, say how images are to be prepared."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
from torch import nn

from feedline.errors import DataError, cause, needs_extra
from feedline.models.task import Body, Sizes, Task


class Pretrained(Task):
    """A pretrained image model with a new last layer.

    Args:
        name: A timm model, such as resnet18.a1_in1k. Its weights come from the Hugging Face hub.
        weights: A folder with config.json and model.safetensors, as timm saves them, in place of name and hub.
        size: The images' side, or [height, width], in place of what the weights were trained at.
        lr: The highest learning rate of the new last layer.
        body_lr: That of the pretrained layers, such as 5e-5 to fine-tune them. With 0 they stay as they are.
        weight_decay: Of AdamW, on matrices and not on biases.
        label_smoothing: Of the training loss alone.
    """

    def __init__(
        self,
        name: str = "vit_small_patch16_224.augreg_in21k_ft_in1k",
        weights: str | None = None,
        size: int | tuple[int, int] | None = None,
        lr: float = 3e-3,
        body_lr: float = 0.0,
        weight_decay: float = 0.05,
        label_smoothing: float = 0.1,
    ) -> None:
        body = Timm(f"local-dir:{Path(weights).expanduser()}" if weights else name, size, body_lr)
        super().__init__(None, body, lr, weight_decay, label_smoothing)
        self.save_hyperparameters(logger=False)

    @property
    def preprocessing(self) -> dict[str, Any]:
        """The options that an ImageDataModule needs for these weights."""
        return cast(Timm, self.body).preprocessing


@dataclass(frozen=True)
class Timm(Body):
    source: str
    size: int | tuple[int, int] | None
    body_lr: float

    @cached_property
    def _config(self) -> dict[str, Any]:
        """timm's account of the weights. To get it, the whole network is built."""
        return dict(_create(self.source).pretrained_cfg)

    @property
    def preprocessing(self) -> dict[str, Any]:
        config = self._config
        return {
            "size": self.size or config["input_size"][-1],
            "mean": tuple(config["mean"]),
            "std": tuple(config["std"]),
            "crop": min(config.get("crop_pct") or 0.875, 1.0),
            "interpolation": config["interpolation"],
        }

    def check(self, data: Any, sizes: Sizes) -> None:
        if sizes.get("dense"):
            raise DataError("Pretrained gives one output for each image, and no mask. Use the default model.")
        if len(sizes["shape"]) != 3:
            raise DataError(f"Pretrained weights are for images, and the inputs have the shape {sizes['shape']}.")
        kind, wanted = data.for_training().corpus.kind if hasattr(data, "for_training") else None, self.preprocessing
        if hasattr(kind, "interpolation") and not all(
            np.array_equal(getattr(kind, name), value) for name, value in wanted.items()
        ):
            raise DataError(
                f"These weights need images prepared with {wanted}. Pass **model.preprocessing to the datamodule."
            )

    def build(self, sizes: Sizes) -> nn.Module:
        # A checkpoint names the architecture and brings the weights, so it needs no hub and no folder.
        fresh = "architecture" not in sizes
        options = sizes.get("arguments", {}) | {"num_classes": sizes["num_classes"], "in_chans": sizes["shape"][0]}
        if fresh:
            sizes["arguments"] = _folder_arguments(self.source)
            sizes["architecture"] = self._config["architecture"]
            if self._config.get("fixed_input_size"):
                height, width = sizes["shape"][1:]
                options["img_size"] = sizes["arguments"]["img_size"] = height if height == width else (height, width)
        elif not sizes["architecture"].isidentifier():
            raise DataError(f"The checkpoint's architecture {sizes['architecture']!r} is not the name of a timm model.")
        net = _create(self.source if fresh else sizes["architecture"], pretrained=fresh, **options)
        net.requires_grad_(self.body_lr > 0)
        for weight in _new_weights(net):
            nn.init.zeros_(weight.requires_grad_())  # a random last layer would send noise into good features
        return cast(nn.Module, net)

    def before_step(self, net: nn.Module) -> None:
        if not self.body_lr:  # so that batch normalisation keeps its statistics too
            net.eval()

    def learning_rates(self, net: nn.Module) -> dict[nn.Parameter, float]:
        return dict.fromkeys(set(net.parameters()) - set(_new_weights(net)), self.body_lr)


def _new_weights(net: Any) -> list[nn.Parameter]:
    """Those of the last layer, or of the two that a distilled model has.

    `get_classifier` may give a whole head, whose norm and hidden layer are pretrained and must not be zeroed.
    """
    if not (names := net.pretrained_cfg.get("classifier")):
        raise DataError(f"{type(net).__name__} is an encoder with no last layer for classes. Choose another model.")
    layers = map(net.get_submodule, [names] if isinstance(names, str) else names)
    return [weight for layer in layers for weight in layer.parameters()]


def _create(source: str, **options: Any) -> Any:
    with needs_extra("pretrained"):
        import timm
    try:
        return timm.create_model(source, **options)
    except Exception as error:  # an unknown name, a folder without its files, or no way to the hub
        raise DataError(
            f"The model {source} cannot be loaded ({cause(error)[:300]}). Check its name, or give a folder as weights."
        ) from None


def _folder_arguments(source: str) -> dict[str, Any]:
    """What a folder's config.json changes in its architecture."""
    kind, _, folder = source.partition(":")
    return (
        dict(json.loads(Path(folder, "config.json").read_text("utf-8")).get("model_args", {}))
        if kind == "local-dir"
        else {}
    )

"""Transfer learning from any timm model. The pretrained weights, not the data, decide the preprocessing."""

import json
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from feedline.engine.contract import Sizes
from feedline.engine.datamodule.managed import ManagedData
from feedline.engine.errors import DataError, cause, needs_extra
from feedline.engine.evaluation.batches import FEATURES
from feedline.engine.images.crops import Crops
from feedline.engine.images.modality import Images
from feedline.engine.loading.collate import Batch
from feedline.extras.pretrained.backbone import Backbone
from feedline.extras.pretrained.model import Transfer
from feedline.models.metrics import MetricOptions
from feedline.models.unet import UNet

STRIDE = 16  # of the feature maps that the segmentation head gets, in pixels


class Pretrained(Transfer):
    """A pretrained image model with a new last layer or, for masks, a small U-Net.

    Args:
        name: A timm model, such as resnet18.a1_in1k. Its weights come from the Hugging Face hub.
        weights: A folder with config.json and model.safetensors, as timm saves them, in place of name and hub.
        size: The images' side, or [height, width], in place of what the weights were trained at.
        lr: The highest learning rate of the new last layer.
        body_lr: That of the pretrained layers, such as 5e-5 to fine-tune them. With 0 they stay as they are.
        weight_decay: Of AdamW, on matrices and not on biases.
        label_smoothing: Of the default loss for classes, in training alone.
        loss: A module that is called as loss(logits, labels), in training and for val/loss.
        metrics: More torchmetrics classes by name, such as {top3: mine.Top3}.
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
        loss: nn.Module | None = None,
        metrics: MetricOptions | None = None,
    ) -> None:
        backbone = Timm(f"local-dir:{Path(weights).expanduser()}" if weights else name, body_lr, size)
        super().__init__(backbone, lr, weight_decay, label_smoothing, loss, metrics)
        self.save_hyperparameters(ignore=["loss", "metrics"], logger=False)


@dataclass(frozen=True)
class Timm(Backbone):
    """An image backbone from timm."""

    size: int | tuple[int, int] | None

    library = "timm"

    @cached_property
    def _config(self) -> dict[str, Any]:
        """timm's `pretrained_cfg`. For a local folder or an unlisted name, the whole network is built to get it."""
        with needs_extra("pretrained"):
            import timm
        if self.source in timm.list_pretrained() and (listed := timm.get_pretrained_cfg(self.source)):
            return dict(cast(Any, listed).to_dict())
        return dict(_create(self.source).pretrained_cfg)

    def required_data_options(self) -> dict[str, Any]:
        config = self._config
        height, width = config["input_size"][1:]
        return {
            "size": self.size or (height if height == width else (height, width)),
            "crop_mode": config.get("crop_mode") or "center",
            "mean": tuple(config["mean"]),
            "std": tuple(config["std"]),
            "crop": min(config.get("crop_pct") or 0.875, 1.0),
            "interpolation": config["interpolation"],
        }

    def check(self, data: ManagedData | None, sizes: Sizes) -> None:
        if len(sizes["shape"]) != 3:
            raise DataError(
                f"Pretrained is for images, and the inputs have the shape {sizes['shape']}. For texts and clips there "
                "are configs/pretrained-text.yaml and configs/pretrained-audio.yaml."
            )
        wanted = self.required_data_options()
        if data is None or not isinstance(data.for_training().decoded.modality, Images):
            return
        given = data.transform_module().given_option
        if not all(np.array_equal(given(name), value) for name, value in wanted.items()):
            raise DataError(
                f"These weights need images prepared with {wanted}. Pass **model.preprocessing to the datamodule."
            )

    def build(self, sizes: Sizes) -> nn.Module:
        # A checkpoint names the architecture and brings the weights, so it needs no hub and no folder.
        fresh = "architecture" not in sizes
        dense = sizes.get("dense")
        outputs = {"num_classes": 0 if dense else sizes["num_classes"], "in_chans": sizes["shape"][0]}
        options = sizes.get("arguments", {}) | outputs
        if fresh:
            sizes["arguments"] = _folder_arguments(self.source)
            sizes["architecture"] = self._config["architecture"]
            if self._config.get("fixed_input_size"):
                height, width = sizes["shape"][1:]
                options["img_size"] = sizes["arguments"]["img_size"] = height if height == width else (height, width)
        elif not sizes["architecture"].isidentifier():
            raise DataError(f"The checkpoint's architecture {sizes['architecture']!r} is not the name of a timm model.")
        net = _create(self.source if fresh else sizes["architecture"], pretrained=fresh, **options).eval()
        if dense:
            sizes["separable"] = True
            return self.freeze(Segmenter(net, sizes["shape"], sizes["num_classes"]))
        if fresh:
            sizes["separable"] = self._is_separable(net, sizes)
        for layer in self.new_layers(net):
            for weight in layer.parameters():
                nn.init.zeros_(weight)  # a random last layer would send noise into good features
        return self.freeze(net)

    def new_layers(self, net: Any) -> list[nn.Module]:
        """The last layer, or the two that a distilled model has.

        `get_classifier` may give a whole head, whose norm and hidden layer are pretrained and must not be zeroed.
        """
        if isinstance(net, Segmenter):
            return [net.head]
        if not (names := net.pretrained_cfg.get("classifier")):
            raise DataError(f"{type(net).__name__} is an encoder with no last layer for classes. Choose another model.")
        return list(map(net.get_submodule, [names] if isinstance(names, str) else names))

    def is_augmented(self, data: ManagedData) -> bool:
        """Whether training batches differ from evaluation's by more than the default slight random crop."""
        transforms = data.for_training().transforms
        plain = isinstance(transforms.train, Crops) and replace(transforms.train, random=False) == transforms.val
        return not plain or transforms.device is not None

    def features(self, net: Any, batch: Batch) -> list[torch.Tensor]:
        """Compute each image's input to the last layers, `[D]`, or for masks its feature maps `[D,h,w]`."""
        if isinstance(net, Segmenter):
            return list(net.features(batch["input"]))
        head_inputs: list[torch.Tensor] = []
        with ExitStack() as hooks:
            for layer in self.new_layers(net):
                hooks.enter_context(
                    layer.register_forward_pre_hook(lambda _, args: head_inputs.append(args[0].flatten(1)))
                )
            net(batch["input"])
        return list(torch.cat(head_inputs, dim=1))

    def head_logits(self, net: Any, batch: Batch) -> torch.Tensor:
        if isinstance(net, Segmenter):
            return cast(torch.Tensor, net.head(batch["input"], batch[FEATURES]))
        layers: list[Any] = self.new_layers(net)
        parts = batch[FEATURES].split([layer.weight.shape[1] for layer in layers], dim=1)
        logits = [
            functional.linear(part, one.weight.flatten(1), one.bias) for one, part in zip(layers, parts, strict=True)
        ]
        return torch.stack(logits).mean(dim=0)

    @torch.no_grad()
    def _is_separable(self, net: nn.Module, sizes: Sizes) -> bool:
        """Whether `head_logits` of `features` reproduces the network's logits. A few models pool after their head."""
        image = torch.randn(1, *sizes["shape"])
        for layer in self.new_layers(net):
            for weight in layer.parameters():
                nn.init.normal_(weight)
        try:
            logits = self.head_logits(net, {FEATURES: torch.stack(self.features(net, {"input": image}))})
        except (AttributeError, RuntimeError):
            return False
        return torch.allclose(logits, net(image), rtol=1e-3, atol=1e-3)


class Segmenter(nn.Module):
    """Semantic segmentation: a pretrained encoder gives coarse feature maps, and a small U-Net recovers the edges."""

    def __init__(self, backbone: Any, shape: list[int], num_classes: int) -> None:
        super().__init__()
        if not hasattr(backbone, "prune_intermediate_layers"):
            raise DataError(
                f"{type(backbone).__name__} gives no maps of an image, and masks need them. Choose another model."
            )
        backbone.prune_intermediate_layers(prune_norm=True, prune_head=True)  # DDP refuses weights that go unused
        self.body = backbone
        with torch.no_grad():
            hints = self.features(torch.zeros(1, *shape)).shape[1]
        self.head = UNet(shape[0], min(shape[1:]), num_classes, hints=hints)

    def features(self, images: torch.Tensor) -> torch.Tensor:
        """Concatenate a middle and the last feature map, each RMS-normalised over channels: `[B,D,H/16,W/16]`."""
        levels = self.body.forward_intermediates(images, intermediates_only=True)
        size = images.shape[2:]
        chosen = levels[len(levels) // 2], levels[-1]
        maps = [functional.interpolate(one, [-(-side // STRIDE) for side in size], mode="bilinear") for one in chosen]
        return torch.cat([functional.normalize(one, dim=1) * one.shape[1] ** 0.5 for one in maps], dim=1)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return cast(torch.Tensor, self.head(images, self.features(images)))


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
    """The architecture overrides (`model_args`) in a local folder's config.json. Empty for any other source."""
    scheme, _, folder = source.partition(":")
    if scheme != "local-dir":
        return {}
    return dict(json.loads(Path(folder, "config.json").read_text("utf-8")).get("model_args", {}))

"""The interface of a pretrained backbone: how to build it, freeze it, and run its two halves apart."""

from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import nn

from feedline.engine.contract import Sizes
from feedline.engine.datamodule.managed import ManagedData
from feedline.engine.digests import digest, digest_code
from feedline.engine.loading.collate import Batch

CODE = digest_code(*map(str, sorted(Path(__file__).parent.rglob("*.py"))))
# The sizes that the backbone's features do not depend on.
NOT_OF_THE_BACKBONE = {"shape", "dtype", "num_classes", "vocab_size", "target", "num_features", "part_mark"}


@dataclass(frozen=True)
class Backbone:
    """Describes a network in two halves: pretrained weights give features, and a new head gives logits from those."""

    source: str
    body_lr: float

    library: ClassVar[str]

    def required_data_options(self) -> dict[str, Any]:
        """The DataModule's options that these weights need."""
        raise NotImplementedError

    def check(self, data: ManagedData | None, sizes: Sizes) -> None:
        """Refuse data that does not suit these weights, and add to `sizes` what `build` needs of it."""

    def build(self, sizes: Sizes) -> nn.Module:
        """The whole network. It adds to `sizes` what it needs to do so again with no hub."""
        raise NotImplementedError

    def new_layers(self, net: Any) -> list[nn.Module]:
        return [net.head]

    def features(self, net: Any, batch: Batch) -> list[torch.Tensor]:
        """Compute each row's backbone features."""
        raise NotImplementedError

    def head_logits(self, net: Any, batch: Batch) -> torch.Tensor:
        """Compute logits from a batch of cached backbone features."""
        raise NotImplementedError

    def is_augmented(self, data: ManagedData) -> bool:
        """Whether the user has asked for training rows to vary."""
        return False

    def pretrained_weights(self, net: nn.Module) -> set[nn.Parameter]:
        return set(net.parameters()) - {weight for layer in self.new_layers(net) for weight in layer.parameters()}

    def freeze(self, net: nn.Module) -> nn.Module:
        """Freeze the pretrained weights, unless `body_lr` is above 0."""
        for weight in self.pretrained_weights(net):
            weight.requires_grad_(self.body_lr > 0)
        return net.train()

    def recipe(self, net: nn.Module, sizes: Sizes) -> str:
        """The cache key: all that the features depend on, but for the input. The new layers are not among it."""
        new = {id(one) for layer in self.new_layers(net) for one in layer.state_dict(keep_vars=True).values()}
        weights = [one.detach().cpu() for one in net.state_dict(keep_vars=True).values() if id(one) not in new]
        digests = [digest(weight.flatten().view(torch.uint8).numpy()) for weight in weights]
        design = {name: sizes[name] for name in sorted(sizes.keys() - NOT_OF_THE_BACKBONE)}
        return repr([digests, design, CODE, torch.__version__, version(self.library)])

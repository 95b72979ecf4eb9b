"""A small U-Net: a class for each pixel, of images of any size."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional

from feedline.models import cnn


class UNet(nn.Module):
    """The image is halved up to four times. On the way back, each level is joined to the one that it came from."""

    def __init__(
        self, channels: int, size: int, num_classes: int, width: int = 16, dropout: float = 0.1, hints: int = 0
    ) -> None:
        """`hints` counts the channels of the maps from another network, which join the lowest level."""
        super().__init__()
        # On a large image, each place stands for two by two pixels: a quarter of the work, and thin lines are kept.
        block = 2 if size > 64 else 1
        widths = [width * times for times in (1, 2, 3, 4)][: max(2, (size // 8).bit_length())]
        self.first = nn.Sequential(_block(channels, width, block, 2 * block + 1), _block(width, width))
        self.down = nn.ModuleList(
            nn.Sequential(_block(wide, wider, stride=2), _block(wider, wider)) for wide, wider in pairwise(widths)
        )
        self.narrow = nn.ModuleList(nn.Conv2d(wider, wide, 1) for wide, wider in pairwise(widths))
        self.up = nn.ModuleList(_block(wide, wide) for wide in widths[:-1])
        self.hint = _block(hints, widths[-1], kernel=1) if hints else None
        self.dropout = nn.Dropout2d(dropout)
        self.head = nn.Sequential(nn.Conv2d(width, num_classes * block**2, 3, padding=1), nn.PixelShuffle(block))

    def forward(self, images: torch.Tensor, hints: torch.Tensor | None = None) -> torch.Tensor:
        levels = [self.first(cnn.channels_last(images))]
        for down in self.down:
            levels.append(down(levels[-1]))
        maps = self.dropout(levels.pop())
        if self.hint is not None:
            maps = maps + functional.interpolate(self.hint(hints), maps.shape[2:], mode="bilinear")
        for level, narrow, up in reversed(list(zip(levels, self.narrow, self.up, strict=True))):
            maps = up(level + functional.interpolate(narrow(maps), level.shape[2:]))
        logits: torch.Tensor = self.head(maps)
        return logits[..., : images.shape[2], : images.shape[3]].contiguous()


def _block(inputs: int, outputs: int, stride: int = 1, kernel: int = 3) -> nn.Module:
    return nn.Sequential(*cnn.conv_block(inputs, outputs, stride, kernel))

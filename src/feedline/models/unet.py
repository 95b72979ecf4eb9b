"""A small U-Net for semantic segmentation, for images of any size."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

from feedline.models import cnn


class UNet(nn.Module):
    """An encoder that halves the resolution up to four times, and a decoder with additive skip connections.

    Args:
        channels: Of the images, which come as [B,C,H,W].
        size: Their shorter side. It sets the number of levels, from two to four.
        num_classes: Of the logits, [B,K,H,W].
        width: The channels of the first level. The later ones have two, three and four times as many.
        dropout: The rate of channel dropout at the bottleneck.
        hints: The channels of feature maps from another network, such as a pretrained backbone, which are added at
            the bottleneck. 0 for none.
    """

    def __init__(
        self, channels: int, size: int, num_classes: int, width: int = 16, dropout: float = 0.1, hints: int = 0
    ) -> None:
        super().__init__()
        # A large image starts with a stride of 2, for a quarter of the work. The head's PixelShuffle restores the full
        # resolution, so thin lines are kept.
        first_stride = 2 if size > 64 else 1
        widths = [width * times for times in (1, 2, 3, 4)][: max(2, (size // 8).bit_length())]
        self.first = nn.Sequential(_block(channels, width, first_stride, 2 * first_stride + 1), _block(width, width))
        self.down = nn.ModuleList(
            nn.Sequential(_block(wide, wider, stride=2), _block(wider, wider)) for wide, wider in pairwise(widths)
        )
        self.narrow = nn.ModuleList(nn.Conv2d(wider, wide, 1) for wide, wider in pairwise(widths))
        self.up = nn.ModuleList(_block(wide, wide) for wide in widths[:-1])
        self.hint = _block(hints, widths[-1], kernel=1) if hints else None
        self.dropout = nn.Dropout2d(dropout)
        self.head = nn.Sequential(
            nn.Conv2d(width, num_classes * first_stride**2, 3, padding=1), nn.PixelShuffle(first_stride)
        )

    def forward(self, images: Tensor, hints: Tensor | None = None) -> Tensor:
        """Compute logits [B,K,H,W].

        Args:
            images: [B,C,H,W].
            hints: Feature maps [B,hints,h,w] of any resolution, if the network was built to take them.
        """
        levels = [self.first(cnn.channels_last(images))]
        for down in self.down:
            levels.append(down(levels[-1]))
        maps = self.dropout(levels.pop())
        if self.hint is not None:
            maps = maps + functional.interpolate(self.hint(hints), maps.shape[2:], mode="bilinear")
        for skip, narrow, up in reversed(list(zip(levels, self.narrow, self.up, strict=True))):
            maps = up(skip + functional.interpolate(narrow(maps), skip.shape[2:]))
        logits: Tensor = self.head(maps)
        # An odd size was rounded up by the first stride.
        return logits[..., : images.shape[2], : images.shape[3]].contiguous()


def _block(inputs: int, outputs: int, stride: int = 1, kernel: int = 3) -> nn.Module:
    return nn.Sequential(*cnn.conv_block(inputs, outputs, stride, kernel))

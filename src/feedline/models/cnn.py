"""A small convolutional network for images of any size."""

import torch
from torch import nn


class SmallCNN(nn.Module):
    """Halves the image until a few pixels are left, so its depth follows `size`."""

    def __init__(
        self, channels: int, size: int, num_classes: int, width: int = 32, dropout: float = 0.1
    ) -> None:
        super().__init__()
        stride = max(1, size // 48)  # a large image is thinned at once, which keeps the cost near that at 64
        layers = _block(channels, width, stride)
        size, features = size // stride, width
        while size >= 8:
            wider = min(2 * features, 8 * width)
            layers += [nn.MaxPool2d(2, ceil_mode=True), *_block(features, wider)]
            size, features = size // 2, wider
        self.body = nn.Sequential(*layers, *_block(features, features))
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(2 * features, num_classes))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        maps = self.body(images.contiguous(memory_format=torch.channels_last))
        logits: torch.Tensor = self.head(torch.cat([maps.mean((2, 3)), maps.amax((2, 3))], dim=1))
        return logits


def _block(inputs: int, outputs: int, stride: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, 2 * stride + 1, stride, padding=stride, bias=False)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]

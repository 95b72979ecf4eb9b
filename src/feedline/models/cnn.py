"""A small convolutional network for images of any size."""

import torch
from torch import nn


class SmallCNN(nn.Module):
    """Four convolutions, between which the image is halved for as long as it has eight pixels."""

    def __init__(self, channels: int, size: int, num_classes: int, width: int = 24, dropout: float = 0.1) -> None:
        super().__init__()
        stride = max(1, size // 48)  # a large image is thinned at once, which keeps the cost near that at 64
        layers = _block(channels, width, stride)
        size, features = size // stride, width
        for stage in range(1, 4):
            pooled = size >= 8
            layers += [nn.MaxPool2d(2, ceil_mode=True)] * pooled + _block(features, width * 2**stage)
            size, features = size // 2 if pooled else size, width * 2**stage
        self.body = nn.Sequential(*layers)
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(2 * features, num_classes))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        if images.device.type != "mps":  # this layout is faster, but on Apple's GPUs spoils batch norm's gradients
            images = images.contiguous(memory_format=torch.channels_last)
        maps = self.body(images)
        logits: torch.Tensor = self.head(torch.cat([maps.mean((2, 3)), maps.amax((2, 3))], dim=1))
        return logits


def _block(inputs: int, outputs: int, stride: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, 2 * stride + 1, stride, padding=stride, bias=False)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]

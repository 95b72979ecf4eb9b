"""A small convolutional network for images of any size."""

import torch
from torch import nn


class SmallCNN(nn.Module):
    """Four convolutions, between which the image is halved for as long as it has eight pixels."""

    def __init__(self, channels: int, size: int, num_classes: int, width: int = 24, dropout: float = 0.1) -> None:
        super().__init__()
        stride = max(1, size // 48)  # a large image is thinned at once, which keeps the cost near that at 64
        layers = block(channels, width, stride, 2 * stride + 1)
        size, features = size // stride, width
        for stage in range(1, 4):
            pooled = size >= 8
            layers += [nn.MaxPool2d(2, ceil_mode=True)] * pooled + block(features, width * 2**stage)
            size, features = size // 2 if pooled else size, width * 2**stage
        self.body = nn.Sequential(*layers)
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(2 * features, num_classes))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        maps = self.body(laid_out(images))
        logits: torch.Tensor = self.head(torch.cat([maps.mean((2, 3)), maps.amax((2, 3))], dim=1))
        return logits


def laid_out(images: torch.Tensor) -> torch.Tensor:
    """With the channels last, which is faster, but on Apple's GPUs spoils batch normalisation's gradients."""
    return images if images.device.type == "mps" else images.contiguous(memory_format=torch.channels_last)


def block(inputs: int, outputs: int, stride: int = 1, kernel: int = 3) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]

"""A small convolutional network for images of any size. This file is yours to edit."""

import torch
from torch import Tensor, nn


class SmallCNN(nn.Module):
    """Four convolutions with max pooling between them, then global average and max pooling, and a linear layer.

    Args:
        channels: Of the images, which come as [B,C,H,W].
        size: Their shorter side.
        num_classes: Of the logits, [B,K].
        width: The channels of the first convolution. Each later one doubles them.
    """

    def __init__(self, channels: int, size: int, num_classes: int, width: int = 24, dropout: float = 0.1) -> None:
        super().__init__()
        stride = max(1, size // 48)  # a large image is downsampled at once, which keeps the cost near that at 64
        layers = conv_block(channels, width, stride, kernel=2 * stride + 1)
        size //= stride
        features = width
        for _ in range(3):
            if size >= 8:
                layers.append(nn.MaxPool2d(2, ceil_mode=True))
                size //= 2
            layers += conv_block(features, 2 * features)
            features *= 2
        self.body = nn.Sequential(*layers)
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(2 * features, num_classes))

    def forward(self, images: Tensor) -> Tensor:
        maps = self.body(channels_last(images))
        pooled = torch.cat([maps.mean((2, 3)), maps.amax((2, 3))], dim=1)
        logits: Tensor = self.head(pooled)
        return logits


def conv_block(inputs: int, outputs: int, stride: int = 1, kernel: int = 3) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]


def channels_last(images: Tensor) -> Tensor:
    """This layout is faster, but on Apple's GPUs it spoils batch normalisation's gradients."""
    return images if images.device.type == "mps" else images.contiguous(memory_format=torch.channels_last)

"""A small convolutional network for arrays that are not pictures. This file is yours to edit."""

from typing import Any

import torch
from torch import Tensor, nn


class VolumeCNN(nn.Module):
    """Four convolutions, then global average and max pooling, and a linear layer.

    Args:
        shape: Of one input: [C,D,H,W] for volumes and clips of video, or [C,T] for signals.
        num_classes: Of the logits, [B,K].
        width: The channels of the first convolution. Each later one doubles them.
    """

    def __init__(self, shape: list[int], num_classes: int, width: int = 16, dropout: float = 0.1) -> None:
        super().__init__()
        channels, *sizes = shape
        convolution, norm = (nn.Conv3d, nn.BatchNorm3d) if len(sizes) == 3 else (nn.Conv1d, nn.BatchNorm1d)
        layers: list[nn.Module] = []
        for level in range(4):
            strides: Any = tuple(2 if size >= 8 else 1 for size in sizes)  # a short axis is not halved
            sizes = [-(-size // stride) for size, stride in zip(sizes, strides, strict=True)]
            outputs = width * 2**level
            layers += [convolution(channels, outputs, 3, strides, 1, bias=False), norm(outputs), nn.ReLU(inplace=True)]
            channels = outputs
        self.body = nn.Sequential(*layers)
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(2 * channels, num_classes))

    def forward(self, arrays: Tensor) -> Tensor:
        maps = self.body(arrays).flatten(2)
        logits: Tensor = self.head(torch.cat([maps.mean(dim=2), maps.amax(dim=2)], dim=1))
        return logits

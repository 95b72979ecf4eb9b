"""What is done to pixels once they are cropped: colour, jitter, and normalisation."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
import torch

from feedline.engine.digests import Array

GREY = (0.299, 0.587, 0.114)  # the shares of red, green and blue in it


@dataclass(frozen=True)
class Normalize:
    """Bytes to normalised floats, with a mean and deviation for each channel on a scale of 0 to 1."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    @cached_property
    def affine(self) -> list[tuple[float, float]]:
        return [(1 / (255 * std), -mean / std) for mean, std in zip(self.mean, self.std, strict=True)]

    @cached_property
    def fill(self) -> list[int]:
        """The bytes that become 0: the mean colour."""
        return [round(255 * mean) for mean in self.mean]

    def __call__(self, pixels: torch.Tensor) -> torch.Tensor:
        gain, offset = _on_device(tuple(self.affine), pixels.device)
        if pixels.shape[-3] == 1:  # a user's transform may turn colour into grey
            gain, offset = gain.mean(), offset.mean()
        return pixels.float().mul_(gain).add_(offset)


_constants: dict[tuple[object, torch.device], torch.Tensor] = {}


def _on_device(affine: tuple[tuple[float, float], ...], device: torch.device) -> torch.Tensor:
    """Made once for each device, because copying them there would make the host wait at every batch."""
    if (affine, device) not in _constants:
        with torch.inference_mode(False):
            _constants[affine, device] = torch.tensor(affine).T[..., None, None].to(device)
    return _constants[affine, device]


def recoloured(pixels: Array, saturation: float, hue: float) -> Array:
    """[H,W,3] bytes with their saturation scaled about grey, and then their hue shifted by so many degrees."""
    pixels = cv2.transform(pixels, saturation * np.eye(3) + (1 - saturation) * np.array(GREY))
    hsv: Array = cv2.cvtColor(pixels.astype(np.float32), cv2.COLOR_RGB2HSV)  # bytes would round a hue to 1.4 degrees
    hsv[..., 0] += hue % 360
    return cv2.convertScaleAbs(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB, hsv), pixels)


def jitter(planes: Array, brightness: float, contrast: float) -> None:
    """Change [C,H,W] bytes in place: brightness, then contrast about the mean grey."""
    stacked = planes.reshape(-1, planes.shape[2])
    cv2.convertScaleAbs(stacked, stacked, brightness)
    weights = GREY if len(planes) == 3 else (1.0,)
    grey = sum(weight * cv2.sumElems(plane)[0] for weight, plane in zip(weights, planes, strict=True)) / planes[0].size
    cv2.addWeighted(stacked, contrast, stacked, 0, grey * (1 - contrast), stacked)

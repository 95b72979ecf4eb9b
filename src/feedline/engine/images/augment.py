"""Photometric steps that follow the crop: saturation and hue, brightness and contrast, and normalisation."""

from dataclasses import dataclass
from functools import cache, cached_property

import cv2
import numpy as np
import torch

from feedline.engine.digests import Array

LUMA = (0.299, 0.587, 0.114)  # luma weights of red, green and blue (ITU-R BT.601)


@dataclass(frozen=True)
class Normalize:
    """Convert `uint8` images `[...,C,H,W]` to normalised floats. `mean` and `std` are per channel, from 0 to 1."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    @cached_property
    def affine(self) -> list[tuple[float, float]]:
        """The gain and offset of each channel, such that `normalised = pixel * gain + offset`."""
        return [(1 / (255 * std), -mean / std) for mean, std in zip(self.mean, self.std, strict=True)]

    @cached_property
    def fill(self) -> list[int]:
        """The mean colour in `uint8` levels, which normalises to 0."""
        return [round(255 * mean) for mean in self.mean]

    def __call__(self, pixels: torch.Tensor) -> torch.Tensor:
        gain, offset = _affine_tensor(self, pixels.device)
        if pixels.shape[-3] == 1:  # a user's transform may turn colour into grey
            gain, offset = gain.mean(), offset.mean()
        return pixels.float().mul_(gain).add_(offset)


@cache
def _affine_tensor(normal: Normalize, device: torch.device) -> torch.Tensor:
    """Gains and offsets as a `[2,C,1,1]` tensor, cached per device: a copy would make the host wait at every batch."""
    with torch.inference_mode(False):
        return torch.tensor(normal.affine).T[..., None, None].to(device)


def recoloured(pixels: Array, saturation: float, hue: float) -> Array:
    """Scale the saturation of `uint8` RGB `[H,W,3]` pixels about grey, then shift their hue by `hue` degrees."""
    pixels = cv2.transform(pixels, saturation * np.eye(3) + (1 - saturation) * np.array(LUMA))
    hsv: Array = cv2.cvtColor(pixels.astype(np.float32), cv2.COLOR_RGB2HSV)  # uint8 would round a hue to 1.4 degrees
    hsv[..., 0] += hue % 360
    return cv2.convertScaleAbs(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB, hsv), pixels)


def jitter(planes: Array, brightness: float, contrast: float) -> None:
    """Scale the brightness of `uint8` `[C,H,W]` pixels in place, then their contrast about the mean grey."""
    stacked = planes.reshape(-1, planes.shape[2])
    cv2.convertScaleAbs(stacked, stacked, brightness)
    weights = LUMA if len(planes) == 3 else (1.0,)
    grey = sum(weight * cv2.sumElems(plane)[0] for weight, plane in zip(weights, planes, strict=True)) / planes[0].size
    cv2.addWeighted(stacked, contrast, stacked, 0, grey * (1 - contrast), stacked)

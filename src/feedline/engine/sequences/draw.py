"""Plot a sequence as a small image."""

import cv2
import numpy as np
from PIL import Image

from feedline.engine.digests import Array

WIDTH, HEIGHT = 224, 168
COLOURS = ((31, 119, 180), (230, 126, 34), (44, 160, 44), (214, 39, 40), (148, 103, 189), (90, 90, 90))


def draw(steps: Array) -> Image.Image:
    """Plot standardised values `[T,F]`: a line for each of a few features, or a heat map (a spectrogram) of many."""
    if steps.shape[1] > len(COLOURS):
        shades = cv2.resize(np.interp(steps.T[::-1], (-2, 3), (0, 255)), (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA)
        return Image.fromarray(cv2.applyColorMap(shades.astype(np.uint8), cv2.COLORMAP_MAGMA)[..., ::-1])
    canvas = np.full((HEIGHT, WIDTH, 3), 246, np.uint8)
    y_limit = max(3, np.abs(steps).max())
    for values, colour in zip(steps.T, COLOURS, strict=False):
        x = np.linspace(0, WIDTH - 1, len(values))
        y = np.interp(values, (-y_limit, y_limit), (HEIGHT - 1, 0))
        points = np.stack([x, y], axis=1)
        cv2.polylines(canvas, [points.astype(np.int32)], False, colour, 2, cv2.LINE_AA)
    return Image.fromarray(canvas)

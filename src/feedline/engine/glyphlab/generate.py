"""A seeded generator of GlyphLab scenes. The original GlyphLab files are not public."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np

from feedline.engine.digests import Array
from feedline.engine.files import written
from feedline.engine.glyphlab.files import FILES, HEADER
from feedline.engine.readers.cells import write_csv

SIDE = 24
VIEWS = 2
ANGLES = {"vertical": 90, "horizontal": 0, "diagonal": 45}
SCENES = {"train": 120, "val": 30, "test": 30}


def generate(root: Path, seed: int = 0) -> None:
    """Write the four files of the standard set into `root`: 180 scenes of three classes, each in two views."""
    random = np.random.default_rng(seed)
    images, masks, labels = [], [], []
    lines: list[list[object]] = []
    splits = [split for split, count in SCENES.items() for _ in range(count)]
    for scene, split in enumerate(splits):
        label = scene % len(ANGLES)
        name, angle = list(ANGLES.items())[label]
        for view, (image, mask) in enumerate(_scene(angle, random)):
            ys, xs = np.nonzero(mask)
            lines.append(
                [len(lines), f"G{seed}-{scene:04d}", view, name, split, xs.min(), ys.min(), xs.max(), ys.max()]
            )
            images.append(image)
            masks.append(mask)
            labels.append(label)
    arrays = [np.array(images, np.float32)[:, None], np.array(labels, np.int64), np.array(masks, np.uint8)[:, None]]
    with ExitStack() as stack:  # no file appears until all four are complete
        *drafts, table = (stack.enter_context(written(root / name)) for name in FILES)
        for draft, array in zip(drafts, arrays, strict=True):
            with open(draft, "wb") as file:
                np.save(file, np.asarray(array))
        write_csv(table, HEADER, lines)


def _scene(angle: float, random: np.random.Generator) -> list[tuple[Array, Array]]:
    """The image and mask `[H,W]` of each view of one scene, whose stroke lies at about `angle` degrees.

    Views share the glyph, the clutter and the lighting. They differ by a slight shift and by noise.
    """
    # A stroke is x, y, angle, length and thickness.
    glyph = (
        *random.uniform(7.5, SIDE - 8.5, 2),
        angle + random.uniform(-9, 9),
        random.uniform(9, 15),
        random.uniform(1.3, 3),
    )
    clutter = [
        (*random.uniform(1, SIDE - 2, 2), random.uniform(0, 180), random.uniform(1, 6), random.uniform(1, 2.5))
        for _ in range(random.integers(2, 7))
    ]
    background = random.uniform(0.05, 0.35)
    contrast = random.uniform(0.22, 0.6)
    noise = random.uniform(0.04, 0.11)
    strengths = contrast * random.uniform(0.4, 1.1, len(clutter))
    views = []
    for _ in range(VIEWS):
        shift = random.uniform(-0.6, 0.6, 2)
        ink = _stroke(shift, *glyph)
        distractors = [strength * _stroke(shift, *stroke) for strength, stroke in zip(strengths, clutter, strict=True)]
        image = background + np.max([contrast * ink, *distractors], axis=0) + random.normal(0, noise, ink.shape)
        views.append((image.clip(0, 1), ink >= 0.5))
    return views


def _stroke(shift: Array, x: float, y: float, angle: float, length: float, thickness: float) -> Array:
    """Draw an anti-aliased stroke with round ends. Returns how much of each pixel `[H,W]` it covers, from 0 to 1."""
    rows, columns = np.mgrid[:SIDE, :SIDE]
    dx = columns - x - shift[0]
    dy = rows - y - shift[1]
    cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    along = dx * cos + dy * sin
    aside = dy * cos - dx * sin
    distance = np.hypot(np.maximum(np.abs(along) - length / 2, 0), aside)
    return np.asarray(np.clip(thickness / 2 + 0.5 - distance, 0, 1))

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
    """Write the standard set into a folder."""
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
    with ExitStack() as stack:  # no file appears until all four are whole
        *drafts, table = (stack.enter_context(written(root / name)) for name in FILES)
        for draft, array in zip(drafts, arrays, strict=True):
            with open(draft, "wb") as file:
                np.save(file, np.asarray(array))
        write_csv(table, HEADER, lines)


def _scene(angle: float, random: np.random.Generator) -> list[tuple[Array, Array]]:
    """Views share the glyph, the clutter and the light. They differ by a slight shift and by noise."""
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
    ground, contrast, noise = (random.uniform(0.05, 0.35), random.uniform(0.22, 0.6), random.uniform(0.04, 0.11))
    strengths = contrast * random.uniform(0.4, 1.1, len(clutter))
    views = []
    for _ in range(VIEWS):
        shift = random.uniform(-0.6, 0.6, 2)
        ink = _stroke(shift, *glyph)
        marks = [strength * _stroke(shift, *mark) for strength, mark in zip(strengths, clutter, strict=True)]
        image = ground + np.max([contrast * ink, *marks], axis=0) + random.normal(0, noise, ink.shape)
        views.append((image.clip(0, 1), ink >= 0.5))
    return views


def _stroke(shift: Array, x: float, y: float, angle: float, length: float, thickness: float) -> Array:
    """How much of each pixel a stroke with round ends covers."""
    down, across = np.mgrid[:SIDE, :SIDE]
    dx, dy = across - x - shift[0], down - y - shift[1]
    cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    along, aside = dx * cos + dy * sin, dy * cos - dx * sin
    distance = np.hypot(np.maximum(np.abs(along) - length / 2, 0), aside)
    return np.asarray(np.clip(thickness / 2 + 0.5 - distance, 0, 1))

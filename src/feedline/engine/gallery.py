"""Render samples as an HTML gallery, for notebooks and for the report."""

import base64
import io
from dataclasses import dataclass
from html import escape

import numpy as np
from PIL import Image

from feedline.engine.digests import Array

TILE_WIDTH = 112  # width of an image tile, in CSS pixels


@dataclass(frozen=True)
class Tile:
    """One sample in a gallery.

    Args:
        shown: The image or text to display.
        caption: The text below it.
        name: The sample's id, shown as a tooltip.
    """

    shown: Image.Image | str
    caption: str
    name: str


@dataclass(frozen=True)
class Gallery:
    """A grid of tiles that displays itself in a notebook or a Jinja template."""

    tiles: list[Tile]

    def _repr_html_(self) -> str:
        """Return the HTML that a notebook shows. All text in it is escaped."""
        return f'<div style="display:flex;flex-wrap:wrap;gap:10px">{"".join(map(_figure, self.tiles))}</div>'

    __html__ = _repr_html_  # Jinja inserts this without escaping it again


def overlay_mask(image: Image.Image, classes: Array) -> Image.Image:
    """Overlay a segmentation mask on an image, with one translucent colour for each class.

    Args:
        image: The image. The mask is resized to match it.
        classes: Class indices `[H,W]`. Class 0 is left clear, and unlabelled pixels (negative) are darkened.
    """
    hues = Image.fromarray((classes * 97 % 256).astype(np.uint8))
    saturation = Image.new("L", hues.size, 255)
    brightness = Image.fromarray(np.uint8(255) * (classes >= 0))
    colours = Image.merge("HSV", (hues, saturation, brightness)).convert("RGB")
    alpha = Image.fromarray(np.uint8(120) * (classes != 0))
    return Image.composite(colours.resize(image.size, 0), image.convert("RGB"), alpha.resize(image.size, 0))


def data_url(image: Image.Image) -> str:
    """Encode an image as a PNG data URL, so that a page needs no other file."""
    content = io.BytesIO()
    image.save(content, "PNG")
    return "data:image/png;base64," + base64.b64encode(content.getvalue()).decode()


def _figure(tile: Tile) -> str:
    if isinstance(tile.shown, str):
        width = 2 * TILE_WIDTH + 10
        content = f'<div style="background:#8881;padding:6px" dir="auto">{escape(tile.shown)}</div>'
    else:
        small = tile.shown.copy()
        small.thumbnail((2 * TILE_WIDTH, 2 * TILE_WIDTH))
        blocky = "image-rendering:pixelated;" if small.height < TILE_WIDTH / 2 else ""
        width = TILE_WIDTH
        content = f'<img src="{data_url(small)}" alt="{escape(tile.name)}" style="{blocky}width:100%">'
    return (
        f'<figure title="{escape(tile.name)}" style="margin:0;width:{width}px;font-size:12px;overflow-wrap:anywhere">'
        f'{content}<figcaption style="white-space:pre-line">{escape(tile.caption)}</figcaption></figure>'
    )

"""Samples for a person to look at: in a notebook, and in the report."""

import base64
import io
from dataclasses import dataclass
from html import escape

import numpy as np
from PIL import Image

from feedline.engine.digests import Array

SIDE = 112  # of a tile, in CSS pixels


@dataclass(frozen=True)
class Tile:
    shown: Image.Image | str
    caption: str
    name: str


@dataclass(frozen=True)
class Gallery:
    tiles: list[Tile]

    def _repr_html_(self) -> str:
        """What a notebook shows. Every text in it is escaped."""
        return f'<div style="display:flex;flex-wrap:wrap;gap:10px">{"".join(map(_figure, self.tiles))}</div>'

    __html__ = _repr_html_  # and what a Jinja template inserts


def overlaid(image: Image.Image, classes: Array) -> Image.Image:
    """An image under a colour for each pixel's class. The first is left clear, and what is unlabelled is dark."""
    hues = Image.fromarray((classes * 97 % 256).astype(np.uint8))
    full = Image.new("L", hues.size, 255)
    colours = Image.merge("HSV", (hues, full, Image.fromarray(np.uint8(255) * (classes >= 0)))).convert("RGB")
    cover = Image.fromarray(np.uint8(120) * (classes != 0))
    return Image.composite(colours.resize(image.size, 0), image.convert("RGB"), cover.resize(image.size, 0))


def data_address(image: Image.Image) -> str:
    """The image itself as an address, so that a page needs no other file."""
    content = io.BytesIO()
    image.save(content, "PNG")
    return "data:image/png;base64," + base64.b64encode(content.getvalue()).decode()


def _figure(tile: Tile) -> str:
    if isinstance(tile.shown, str):
        width, content = (
            2 * SIDE + 10,
            f'<div style="background:#8881;padding:6px" dir="auto">{escape(tile.shown)}</div>',
        )
    else:
        small = tile.shown.copy()
        small.thumbnail((2 * SIDE, 2 * SIDE))
        blocky = "image-rendering:pixelated;" if small.height < SIDE / 2 else ""
        width, content = (
            SIDE,
            f'<img src="{data_address(small)}" alt="{escape(tile.name)}" style="{blocky}width:100%">',
        )
    return (
        f'<figure title="{escape(tile.name)}" style="margin:0;width:{width}px;font-size:12px;overflow-wrap:anywhere">'
        f'{content}<figcaption style="white-space:pre-line">{escape(tile.caption)}</figcaption></figure>'
    )

"""Masks that lie among the photos, and would be taken for samples."""

import posixpath
import re
from collections import defaultdict

import numpy as np
from PIL import Image

from feedline.engine.digests import Array
from feedline.engine.readers.names import words_of
from feedline.engine.samples import Note, Reason, Samples

MASK = Reason("a mask (to train on those too, set include to '*')", grave=True)
FLAT, FLATTER = 4, 0.6  # a mask's variety: in bits, and at most as a share of its photo's
_MASK_WORD = re.compile(r".*(mask|label|annot|segment|truth|trimap).*|segs?|gt|anns?|manual")


def variety(image: Image.Image) -> float:
    """The entropy of the colours, in bits. A photo has six to ten."""
    colours = image.resize((32, 32), Image.Resampling.NEAREST).getcolors(1024) or []
    shares = np.array([count for count, _ in colours]) / 1024
    return float(-shares @ np.log2(shares))


def note_masks(samples: Samples, index: Array) -> Note:
    """A mask is flat, and has a photo of its size that is not. Their paths must agree too."""
    rows, bits = samples.used, index["variety"]
    flat, masks = rows[bits[rows] < FLAT], {}
    rich = rows[bits[rows] * FLATTER > bits[flat].min(initial=np.inf)]
    if len(rich):
        column = samples.path_column
        photos = defaultdict(list)
        for row, path in zip(rich.tolist(), samples.texts(column, rich), strict=True):
            for name in _names(path):
                photos[name, *index["original"][row].tolist()].append((row, path))
        for row, path in zip(flat.tolist(), samples.texts(column, flat), strict=True):
            twins = (one for name in _names(path) for one in photos.get((name, *index["original"][row].tolist()), ()))
            if twin := next((one for at, one in twins if bits[row] < FLATTER * bits[at] and _is_of(path, one)), None):
                masks[row] = f"of {twin}"
    return MASK.at(np.array(list(masks), np.int64), masks.values())


def _stem(path: str) -> list[str]:
    return re.findall(r"[^\W_]+", posixpath.splitext(posixpath.basename(path))[0].casefold())


def _names(path: str) -> set[tuple[str, ...]]:
    """A file's name, and that with a word or two less at either end. One that ends in a number keeps it."""
    words = _stem(path)
    names = [words, words[1:], words[:-2] * (not "".join(words[-2:-1]).isdecimal())]
    names.append(words[:-1] * (not "".join(words[-1:]).isdecimal()))
    return {tuple(name) for name in names if name}


def _is_of(mask: str, photo: str) -> bool:
    """The mask's path has a word for mask that the photo's lacks, or only adds to the photo's in the same folder."""
    if any(map(_MASK_WORD.fullmatch, set(words_of(mask)) - set(words_of(photo)))):
        return True
    own, other = _stem(mask), _stem(photo)
    return posixpath.dirname(mask) == posixpath.dirname(photo) and other in (own[: len(other)], own[-len(other) :])

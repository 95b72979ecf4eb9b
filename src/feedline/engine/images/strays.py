"""Detect segmentation masks that are stored among the photos, and would be mistaken for samples."""

import posixpath
import re
from collections import defaultdict

import numpy as np
from PIL import Image

from feedline.engine.digests import Array
from feedline.engine.readers.names import words_of
from feedline.engine.samples import Note, Reason, Samples

MASK = Reason("a mask (to train on those too, set include to '*')", grave=True)
MAX_MASK_ENTROPY = 4  # a mask's colour entropy is below this many bits
MAX_ENTROPY_RATIO = 0.6  # and below this fraction of its photo's
_MASK_WORD = re.compile(r".*(mask|label|annot|segment|truth|trimap).*|segs?|gt|anns?|manual")


def variety(image: Image.Image) -> float:
    """Compute the entropy of the colours, in bits. A photo has six to ten."""
    colours = image.resize((32, 32), Image.Resampling.NEAREST).getcolors(1024) or []
    shares = np.array([count for count, _ in colours]) / 1024
    return float(-shares @ np.log2(shares))


def note_masks(samples: Samples, index: Array) -> Note:
    """Flag the masks: images of low colour entropy for which there is a photo of the same size and a matching path."""
    rows = samples.used
    entropy = index["variety"]
    masks = {}
    flat = rows[entropy[rows] < MAX_MASK_ENTROPY]
    rich = rows[entropy[rows] * MAX_ENTROPY_RATIO > entropy[flat].min(initial=np.inf)]
    if len(rich):
        column = samples.path_column
        photos = defaultdict(list)
        for row, path in zip(rich.tolist(), samples.texts(column, rich), strict=True):
            for name in _name_variants(path):
                photos[name, *index["original"][row].tolist()].append((row, path))
        for row, path in zip(flat.tolist(), samples.texts(column, flat), strict=True):
            size = index["original"][row].tolist()
            candidates = (photo for name in _name_variants(path) for photo in photos.get((name, *size), ()))
            matches = (
                photo
                for at, photo in candidates
                if entropy[row] < MAX_ENTROPY_RATIO * entropy[at] and _is_mask_of(path, photo)
            )
            if photo_path := next(matches, None):
                masks[row] = f"of {photo_path}"
    return MASK.at(np.array(list(masks), np.int64), masks.values())


def _stem_words(path: str) -> list[str]:
    return re.findall(r"[^\W_]+", posixpath.splitext(posixpath.basename(path))[0].casefold())


def _name_variants(path: str) -> set[tuple[str, ...]]:
    """List the words of a file's name, also without the first one or the last one or two. A final number is kept."""
    words = _stem_words(path)
    names = [words, words[1:]]
    if not "".join(words[-2:-1]).isdecimal():
        names.append(words[:-2])
    if not "".join(words[-1:]).isdecimal():
        names.append(words[:-1])
    return {tuple(name) for name in names if name}


def _is_mask_of(mask: str, photo: str) -> bool:
    """Whether the path `mask` looks like that of the mask of `photo`.

    Either it has a word such as "mask" that the photo's lacks, or it extends the photo's name in the same folder.
    """
    if any(map(_MASK_WORD.fullmatch, set(words_of(mask)) - set(words_of(photo)))):
        return True
    own, other = _stem_words(mask), _stem_words(photo)
    return posixpath.dirname(mask) == posixpath.dirname(photo) and other in (own[: len(other)], own[-len(other) :])

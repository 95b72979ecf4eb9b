"""When two arrays, or two clips, come from one original."""

from feedline.split.likeness import Likeness


def of_arrays(tokens: bool) -> Likeness:
    return Likeness()


def of_clips() -> Likeness:
    return Likeness()

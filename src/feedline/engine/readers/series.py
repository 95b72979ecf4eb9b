"""Tables with a whole series on each line, as in the UCR and UEA archives. Each becomes an embedded .npy file."""

import io
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.readers.separated import Row, read_lines
from feedline.engine.samples.columns import Column, embedded_files, end_to_end
from feedline.engine.samples.numbers import MAX_STRAY, as_exact_text, read_numbers

MIN_STEPS = 3


def read_ts(path: Path, encoding: str) -> Iterator[Row]:
    """Yield a .ts file as a table of `path` and `label`. Colons separate the channels, and the label is last."""
    yield 0, ["path", "label"]
    tags: dict[str, str] = {}
    for number, line in enumerate(map(str.strip, read_lines(path, encoding)), 1):
        if line.startswith("@"):
            name, _, value = line.lower().partition(" ")
            tags[name] = value.strip()
        elif line and line[0] not in "#%":
            if "@data" not in tags or tags.get("@timestamps") == "true":
                raise DataError(f"{path}, row {number}: only .ts files with a line @data, and no timestamps, are read.")
            has_label = any(tags.get(name, "").startswith("true") for name in ("@classlabel", "@targetlabel"))
            *channels, label = line.split(":") if has_label else [*line.split(":"), ""]
            try:
                steps = np.array([channel.replace("?", "nan").split(",") for channel in channels], np.float64).T
            except ValueError as error:
                raise DataError(f"{path}, row {number}: not channels of numbers of one length ({error}).") from None
            yield number, [_npy(steps[:, 0] if len(channels) == 1 else steps), label]


def step_columns(names: list[str]) -> list[str]:
    """The columns that are a series' steps, in order. Their names differ only in a number, as t1 and t2 do."""
    by_stem = defaultdict(list)
    for name in names:
        if numbered := re.fullmatch(r"(\D*)(\d+(?:\.\d+)?)(\D*)", name):
            by_stem[numbered[1], numbered[3]].append((float(numbered[2]), name))
    if len(long := [steps for steps in by_stem.values() if len(steps) >= MIN_STEPS]) > 1:
        raise DataError(
            f"The columns {long[0][0][1]!r} and {long[1][0][1]!r} each begin a series. For several channels, write a "
            ".ts file, or save each row as a .npy file of [steps, channels]."
        )
    return [name for steps in long for _, name in sorted(steps)]


def embedded_series(steps: list[Column], decimal: str | None, path: Path) -> Column:
    """Join the columns of the steps into one of embedded files. One with a cell that is no number is unreadable."""
    cells = end_to_end([as_exact_text(column) for column in steps])
    parsed = read_numbers({path.name: cells}, decimal)[path.name]
    if parsed.stray.mean() > MAX_STRAY or parsed.stray.reshape(len(steps), -1).all(axis=1).any():
        example = cells[int(parsed.stray.argmax())].as_py()
        raise DataError(f"{path} has no column of paths, and is no table of series: {example!r:.40} is no number.")
    values = np.where(parsed.stray, np.inf, parsed.values).reshape(len(steps), -1)  # which is never taken for padding
    return embedded_files(map(_npy, values.T))


def _npy(steps: Array) -> bytes:
    file = io.BytesIO()
    np.save(file, np.ascontiguousarray(steps))
    return file.getvalue()

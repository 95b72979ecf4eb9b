"""Run the written predict.py, and hold its lines against the checkpoint's own."""

import csv
import io
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from feedline.engine.contract import SizedByData
from feedline.engine.errors import DataError, cause
from feedline.engine.evaluation.routes import LINE_TO_ADD
from feedline.engine.readers.cells import escaped
from feedline.engine.samples.tags import parted
from feedline.extras.export.parts import Parts

TOLERANCE = 0.002  # of a confidence, or of a number in deviations
LEAST_SAME = 0.995  # of a row's pixels or steps, a few of which lie on the very edge between two classes
REAL = 8  # rows of the run's data that are tried, if it is still there
LONGEST = 20_000  # steps of a made-up input


def trials(loaded: Any, parts: Parts, folder: Path) -> dict[Path, Any]:
    """Made-up inputs and real ones, each with the checkpoint's line. It may take some, and not others."""
    most = getattr(loaded.data.make_modality(), "max_length", 1)
    sizes = loaded.model.sizes if isinstance(loaded.model, SizedByData) else {}
    lengths = {1, 2, 7, 40, most, 5 * most // 2, *sizes.get("shape", [])[:1]}
    parts.trials(folder, [length for length in sorted(lengths) if length <= LONGEST])
    lines: dict[Path, Any] = {}
    fault = "none can be read"
    for path in [*_real(loaded.data, folder), *sorted(folder.glob("*.*"))]:
        try:
            line = loaded.predict([path]).iloc[0]
        except Exception as error:  # a network of the user's own may take only one length
            fault = cause(error)
        else:
            lines |= {path: line} if line.iloc[1] is not None else {}  # else it cannot be read
    if not lines and LINE_TO_ADD in fault:
        raise DataError(fault)
    if not lines:
        raise DataError(f"The checkpoint fails on made-up inputs ({fault}). Give real ones with --data.root.")
    return lines


def _real(data: Any, folder: Path) -> list[Path]:
    paths = []
    with suppress(Exception):  # the data may be gone, or be in shards
        samples = data.find_samples()
        for row in samples.used[:: -(-len(samples.used) // REAL)].tolist():
            if "inline" in samples:
                (folder / f"row-{row}.txt").write_text(samples.cell("inline", row), data.encoding)
            else:
                paths.append((data.base_folder / samples.cell(samples.path_column, row)).absolute())
    return paths


def minds_padding(loaded: Any, expected: dict[Path, Any]) -> bool:
    """Whether the network says something else of a row once it is padded to the longest of a batch."""
    short = sorted(expected, key=lambda path: path.stat().st_size)[:5]
    together, alone = loaded.predict(short).iloc[:, -2], [expected[path].iloc[-2] for path in short]
    return not np.allclose(together, alone, rtol=TOLERANCE, atol=TOLERANCE)


def check(target: Any, expected: dict[Path, Any], program: Path, folder: Path) -> None:
    done = subprocess.run([sys.executable, program, *expected], capture_output=True, cwd=folder)
    csv.field_size_limit(1 << 30)
    lines = list(csv.reader(io.StringIO(done.stdout.decode(), newline="")))[1:]
    if done.returncode or len(lines) != len(expected) or not all(line[-1] for line in lines):
        said = " ".join(done.stderr.decode(errors="replace").split())[-400:]
        raise DataError(f"The exported program fails where the checkpoint does not, so nothing was written: {said}")
    for (path, line), (_, *cells) in zip(expected.items(), lines, strict=True):
        if not _agree(target, wanted := list(line)[1:-1], cells, folder):
            ours, theirs = (", ".join(str(cell)[:40] for cell in one) for one in (wanted, cells))
            raise DataError(
                f"For {path.name} the checkpoint gives {ours}, and its export {theirs}, so nothing was written. Does "
                "the network draw random numbers, or use an operation that ONNX works out in another way?"
            )


def _agree(target: Any, wanted: list[Any], cells: list[str], folder: Path) -> bool:
    name = target.name
    if name == "numbers":
        return bool(np.all(np.abs(np.array(cells, float) - wanted) <= TOLERANCE * np.array(target.deviations)))
    ours, theirs = np.array([str(escaped(wanted[0]))]), np.array(cells[:1])
    if name == "mask":
        with Image.open(folder / cells[0]) as picture:
            ours, theirs = np.asarray(wanted[0]), np.asarray(picture)
    elif name == "steps":
        ours, theirs = np.array(parted(ours[0])), np.array(parted(theirs[0]))
    same = ours.shape == theirs.shape and np.mean(ours == theirs) >= LEAST_SAME
    return bool(same and abs(wanted[1] - float(cells[1])) <= TOLERANCE)

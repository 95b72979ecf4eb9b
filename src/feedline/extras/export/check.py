"""Parity check: run the exported predict.py, and compare its predictions with the checkpoint's."""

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

TOLERANCE = 0.002  # for a confidence, or for a regression output in standard deviations
MIN_AGREEMENT = 0.995  # the share of pixels or steps that must agree, as a few lie on a decision boundary
REAL_ROWS = 8  # rows of the run's data that are tried, if it is still there
MAX_TRIAL_LENGTH = 20_000  # steps of a synthetic input


def trials(loaded: Any, parts: Parts, folder: Path) -> dict[Path, Any]:
    """Write synthetic inputs into `folder`, add a few real ones, and predict each with the checkpoint.

    Returns:
        The row of predictions for each path. Inputs that the checkpoint fails on are left out.
    """
    lengths = {1}  # images have no steps
    if max_length := getattr(loaded.data.make_modality(), "max_length", None):
        sizes = loaded.model.sizes if isinstance(loaded.model, SizedByData) else {}
        lengths = {1, 2, 7, 40, max_length, 5 * max_length // 2, *sizes.get("shape", [])[:1]}
    for length in lengths:
        if length <= MAX_TRIAL_LENGTH:
            parts.write_synthetic(folder, length)
    lines: dict[Path, Any] = {}
    fault = "none can be read"
    for path in [*_real_inputs(loaded.data, folder), *sorted(folder.glob("*.*"))]:
        try:
            line = loaded.predict([path]).iloc[0]
        except Exception as error:  # a network of the user's own may take only one length
            fault = cause(error)
        else:
            if line.iloc[1] is not None:  # an unreadable input has no prediction
                lines[path] = line
    if not lines and LINE_TO_ADD in fault:
        raise DataError(fault)
    if not lines:
        raise DataError(f"The checkpoint fails on made-up inputs ({fault}). Give real ones with --data.root.")
    return lines


def _real_inputs(data: Any, folder: Path) -> list[Path]:
    """Return the paths of a few evenly spaced samples of the run's data. Those in a table are written to `folder`."""
    paths = []
    with suppress(Exception):  # the data may be gone, or be in shards
        samples = data.find_samples()
        for row in samples.used[:: -(-len(samples.used) // REAL_ROWS)].tolist():
            if "inline" in samples:
                (folder / f"row-{row}.txt").write_text(samples.cell("inline", row), data.encoding)
            elif "embedded" in samples and (content := samples.cell("embedded", row)):
                (folder / f"row-{row}{data.extensions[0]}").write_bytes(content)
            else:
                paths.append((data.base_folder / samples.cell(samples.path_column, row)).absolute())
    return paths


def depends_on_padding(loaded: Any, expected: dict[Path, Any]) -> bool:
    """Whether the network's output for an input changes when it is padded in a batch."""
    short = sorted(expected, key=lambda path: path.stat().st_size)[:5]
    together = loaded.predict(short).iloc[:, -2]
    alone = [expected[path].iloc[-2] for path in short]
    return not np.allclose(together, alone, rtol=TOLERANCE, atol=TOLERANCE)


def check(target: Any, expected: dict[Path, Any], program: Path, folder: Path) -> None:
    """Run `program` on the inputs in `expected`, and raise a `DataError` if it fails or predicts otherwise."""
    process = subprocess.run([sys.executable, program, *expected], capture_output=True, cwd=folder)
    csv.field_size_limit(1 << 30)
    lines = list(csv.reader(io.StringIO(process.stdout.decode(), newline="")))[1:]
    if process.returncode or len(lines) != len(expected) or not all(line[-1] for line in lines):
        stderr = " ".join(process.stderr.decode(errors="replace").split())[-400:]
        raise DataError(f"The exported program fails where the checkpoint does not, so nothing was written: {stderr}")
    for (path, line), (_, *cells) in zip(expected.items(), lines, strict=True):
        wanted = list(line)[1:-1]
        if not _agree(target, wanted, cells, folder):
            ours, theirs = (", ".join(str(cell)[:40] for cell in one) for one in (wanted, cells))
            raise DataError(
                f"For {path.name} the checkpoint gives {ours}, and its export {theirs}, so nothing was written. Does "
                "the network draw random numbers, or use an operation that ONNX works out in another way?"
            )


def _agree(target: Any, wanted: list[Any], cells: list[str], folder: Path) -> bool:
    """Whether the checkpoint's prediction `wanted` and the program's CSV `cells` match within the tolerances."""
    name = target.name
    if name == "numbers":
        return bool(np.all(np.abs(np.array(cells, float) - wanted) <= TOLERANCE * np.array(target.deviations)))
    original, exported = np.array([str(escaped(wanted[0]))]), np.array(cells[:1])
    if name == "mask":
        with Image.open(folder / cells[0]) as picture:
            original, exported = np.asarray(wanted[0]), np.asarray(picture)
    elif name == "steps":
        original, exported = np.array(parted(original[0])), np.array(parted(exported[0]))
    same = original.shape == exported.shape and np.mean(original == exported) >= MIN_AGREEMENT
    return bool(same and abs(wanted[1] - float(cells[1])) <= TOLERANCE)

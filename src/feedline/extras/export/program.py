"""The code that every exported predict.py shares. `bundle.py` copies it from here, so it must not need torch."""

import argparse
import csv
import json
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from feedline.engine.digests import Array
from feedline.engine.errors import DataError, cause
from feedline.engine.evaluation.pooling import log_softmax, pool_in, stitch, window_starts
from feedline.engine.readers.cells import escaped
from feedline.engine.samples.tags import joined

Settings = dict[str, Any]  # plain values, such as the class names, which model.onnx holds in its metadata


def cut_windows(row: Array, settings: Settings) -> tuple[list[int], Array]:
    """Cut a sequence into windows of at most `max_length` steps. Returns their first steps, and them as a batch.

    In a waveform, a step is `frame` samples, and follows the last one by `hop`. An image is one window.
    """
    if "max_length" not in settings:
        return [0], row[None]
    frame, hop = settings.get("frame", 1), settings.get("hop", 1)
    length = (len(row) - frame) // hop + 1
    size = min(length, settings["max_length"])
    starts = window_starts(length, size)
    return starts, np.stack([row[start * hop :][: (size - 1) * hop + frame] for start in starts])


def score(session: onnxruntime.InferenceSession, row: Array, settings: Settings) -> Array:
    """Run the model on one input. Its windows' scores are stitched if each step has a label, and else pooled."""
    starts, windows = cut_windows(row, settings)
    scores: Array = np.concatenate(
        [session.run(None, {"input": windows[at : at + 8]})[0] for at in range(0, len(windows), 8)]
    )
    if len(windows) == 1:
        return np.asarray(scores[0])
    target = settings["target"]
    if target == "steps":
        whole = np.empty((starts[-1] + scores.shape[1], scores.shape[2]), np.float32)
        stitch(scores, starts, whole)
        return whole
    usual = np.array(settings["usual"])
    if target != "classes":
        return np.asarray(pool_in(np, scores, target, usual))
    temperature = settings["temperature"]
    logits = np.log(scores.astype(np.float64) + 1e-45) * temperature  # as the network gave them
    return np.asarray(np.exp(log_softmax(np, pool_in(np, logits, target, usual) / temperature)))


def as_classes(scores: Array, source: Any, settings: Settings) -> list[Any]:
    """The likeliest class and its probability."""
    names, best = settings["names"], scores.argmax()
    return [names[best] if best < len(names) else best, round(float(scores[best]), 6)]


def as_labels(scores: Array, source: Any, settings: Settings) -> list[Any]:
    """The labels that reach their thresholds, and the confidence of the least sure decision."""
    predicted = scores >= np.array(settings["thresholds"])
    names = joined(settings["names"][at] for at in np.flatnonzero(predicted))
    return [names, round(float(np.where(predicted, scores, 1 - scores).min()), 6)]


def as_numbers(scores: Array, source: Any, settings: Settings) -> list[Any]:
    return list(scores.tolist())


def as_steps(scores: Array, source: Any, settings: Settings) -> list[Any]:
    """The likeliest class of each step, and the mean of their probabilities."""
    names = joined(settings["names"][at] for at in scores.argmax(axis=1))
    return [names, round(float(scores.max(axis=1).mean()), 6)]


def files(path: Path, settings: Settings) -> Iterator[tuple[str, Any]]:
    """Yield the id and path of a file, or of each file below a folder that has one of the model's extensions."""
    if not path.is_dir():
        yield path.name, path
    for folder, subfolders, names in os.walk(path, followlinks=True):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith((".", "__MACOSX")))
        for file in sorted(Path(folder, name) for name in names if not name.startswith(".")):
            if file.suffix.lower() in settings["endings"]:
                yield file.relative_to(path).as_posix(), file
            else:
                print(f"{file}: passed over, for its ending", file=sys.stderr)


def main(list_inputs: Callable[..., Any], prepare: Callable[..., Array], to_cells: Callable[..., list[Any]]) -> None:
    """Print a line of CSV for each input. One that cannot be read gets empty cells, and its reason goes to stderr.

    `list_inputs` yields the id and source of each input at a path, `prepare` turns a source into the model's input,
    and `to_cells` turns its scores into the cells of a line.
    """
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("inputs", type=Path, nargs="+", metavar="INPUT")
    paths = parser.parse_args().inputs
    model = Path(__file__).resolve().with_name("model.onnx")
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    settings = json.loads(session.get_modelmeta().custom_metadata_map["settings"])
    any_predicted = False
    try:
        if missing := [path for path in paths if not path.exists()]:
            raise DataError(f"{missing[0]} does not exist.")
        inputs = [one for path in paths for one in list_inputs(path, settings)]
    except DataError as error:
        sys.exit(f"Error: {error}")
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")  # type: ignore[union-attr]
    table = csv.writer(sys.stdout, lineterminator="\n")
    columns = settings["columns"]
    table.writerow(map(escaped, ["feedline_id" if "id" in columns else "id", *columns]))
    for id, source in inputs:
        try:
            scores = score(session, prepare(source, settings), settings)
            cells = to_cells(scores, source, settings)
            any_predicted = True
        except Exception as error:  # decoders raise whatever they like at a broken file
            cells = [""] * len(columns)
            print(f"{id}: {cause(error)}", file=sys.stderr)
        table.writerow(map(escaped, [id, *cells]))
    if not any_predicted:
        sys.exit("Error: nothing could be predicted.")

"""What every predict.py is made of. It is copied from here by `bundle.py`, so it may need no torch."""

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


class Model:
    """The graph beside this file. Its settings, such as the names of the classes, are in its metadata."""

    def __init__(self) -> None:
        path = Path(__file__).resolve().with_name("model.onnx")
        self.session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        self.settings: dict[str, Any] = json.loads(self.session.get_modelmeta().custom_metadata_map["settings"])

    def scores(self, inputs: list[Array]) -> Array:
        return np.asarray(self.session.run(None, {"input": np.stack(inputs)})[0])


def in_windows(model: Model, row: Array, hop: int = 1, extra: int = 0) -> Array:
    """The scores of a row of any length. A step takes `hop` of its values, and a window `extra` ones at its end."""
    length, target = (len(row) - extra) // hop, model.settings["target"]
    starts = window_starts(length, size := min(length, model.settings["max_length"]))
    windows = [row[start * hop : (start + size) * hop + extra] for start in starts]
    scores = np.concatenate([model.scores(windows[at : at + 8]) for at in range(0, len(windows), 8)])
    if target == "steps":
        stitch(scores, starts, whole := np.empty((length, scores.shape[2]), np.float32))
        return whole
    usual, temperature = np.array(model.settings["usual"]), model.settings["temperature"]
    if target != "classes":
        return np.asarray(pool_in(np, scores, target, usual))
    logits = np.log(scores.astype(np.float64) + 1e-45) * temperature  # as the network gave them
    return np.asarray(np.exp(log_softmax(np, pool_in(np, logits, target, usual) / temperature)))


def as_classes(scores: Array, source: Any, settings: dict[str, Any]) -> list[Any]:
    names, best = settings["names"], scores.argmax()
    return [names[best] if best < len(names) else best, round(float(scores[best]), 6)]


def as_labels(scores: Array, source: Any, settings: dict[str, Any]) -> list[Any]:
    """The confidence is that of the least sure decision."""
    called = scores >= np.array(settings["thresholds"])
    names = joined(settings["names"][at] for at in np.flatnonzero(called))
    return [names, round(float(np.where(called, scores, 1 - scores).min()), 6)]


def as_numbers(scores: Array, source: Any, settings: dict[str, Any]) -> list[Any]:
    return list(scores.tolist())


def as_steps(scores: Array, source: Any, settings: dict[str, Any]) -> list[Any]:
    names = joined(settings["names"][at] for at in scores.argmax(axis=1))
    return [names, round(float(scores.max(axis=1).mean()), 6)]


def files(path: Path, settings: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """A file, or the files below a folder that have the right endings, each with its id."""
    if not path.is_dir():
        yield path.name, path
    for folder, inner, names in os.walk(path, followlinks=True):
        inner[:] = sorted(name for name in inner if not name.startswith((".", "__MACOSX")))
        for file in sorted(Path(folder, name) for name in names if not name.startswith(".")):
            if file.suffix.lower() in settings["endings"]:
                yield file.relative_to(path).as_posix(), file
            else:
                print(f"{file}: passed over, for its ending", file=sys.stderr)


def main(listed: Callable[..., Any], score: Callable[..., Array], in_words: Callable[..., list[Any]]) -> None:
    """An input that cannot be read gets empty cells, and its reason goes to stderr."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("inputs", type=Path, nargs="+", metavar="INPUT")
    paths, model, predicted = parser.parse_args().inputs, Model(), False
    try:
        if missing := [path for path in paths if not path.exists()]:
            raise DataError(f"{missing[0]} does not exist.")
        inputs = [one for path in paths for one in listed(path, model.settings)]
    except DataError as error:
        sys.exit(f"Error: {error}")
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")  # type: ignore[union-attr]
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(map(escaped, ["id", *model.settings["columns"]]))
    for id, source in inputs:
        try:
            cells, predicted = in_words(score(source, model), source, model.settings), True
        except Exception as error:  # decoders raise whatever they like at a broken file
            cells = [""] * len(model.settings["columns"])
            print(f"{id}: {cause(error)}", file=sys.stderr)
        table.writerow(map(escaped, [id, *cells]))
    if not predicted:
        sys.exit("Error: nothing could be predicted.")

"""The `benchmark` command: time Feedline's loader against other loaders on a folder of photos."""

import argparse
import logging
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from PIL import Image

from feedline.engine.errors import DataError
from feedline.engine.program import COMMANDS
from feedline.extras import has_extra
from feedline.extras.benchmark.growth import write_crops
from feedline.extras.benchmark.speed import COMPARISONS
from feedline.extras.benchmark.turns import Setting

PARTS = ["speed", "growth", "arrays", "columns", "texts", "clips", *filter(has_extra, ("shards", "windows"))]


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "feedline benchmark", description=COMMANDS["benchmark"], formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument(
        "root", type=Path, nargs="?", help="Class folders of photos, or else texts or clips, if the part reads any."
    )
    parser.add_argument("--part", choices=PARTS, default="speed", help="What to measure.")
    parser.add_argument("--only", nargs="+", choices=COMPARISONS, default=COMPARISONS, help="For speed.")
    parser.add_argument("--mixed", type=int, default=0, help="Measure on so many crops of the photos, of mixed shapes.")
    parser.add_argument("--data", type=yaml.safe_load, default={}, help="Options of the DataModule for texts or clips.")
    parser.add_argument("--size", type=int, default=224, help="The side of the crops.")
    parser.add_argument("--batch_size", type=int, default=32, help="Images in a batch.")
    parser.add_argument("--workers", type=int, default=2, help="For every loader.")
    parser.add_argument("--turns", type=int, default=7, help="For every loader.")
    parser.add_argument("--seconds", type=float, default=1.0, help="The least length of a turn.")
    parser.add_argument("--counts", type=int, nargs="+", default=[10_000, 100_000], help="The sizes of made-up sets.")
    options: dict[str, Any] = vars(parser.parse_args(arguments))
    options |= {name: tuple(options[name]) for name in ("only", "counts")}
    root, part, mixed = (options.pop(name) for name in ("root", "part", "mixed"))
    made_up = root is None and options["only"] == ("gpu",)
    if made_up and not torch.cuda.is_available():
        raise DataError("There is no GPU to measure.")
    if (
        not (part in ("windows", "arrays") or made_up or (root and root.exists()))
        or min(options["workers"], options["turns"]) < 1
    ):
        raise DataError(f"{root} must be the data to measure on, and workers and turns at least 1.")
    logging.getLogger("feedline").setLevel(logging.ERROR)
    Path(".cache").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=".cache") as name:  # on the disk that a real cache would use
        scratch = Path(name).absolute()
        root = _write_noise(scratch / "noise", options["size"]) if made_up else root
        if mixed > 0:
            write_crops(root, scratch / "mixed", mixed, mixed=True)
        setting = Setting(scratch / "mixed" if mixed > 0 else root, scratch, **options)
        import_module(f"feedline.extras.benchmark.{part}").measure(setting)


def _write_noise(folder: Path, size: int, count: int = 2000) -> Path:
    """Two class folders of made-up photos. Once they are decoded, their content makes no difference to the speed."""
    random = np.random.default_rng(0)
    for number in range(count):
        path = folder / str(number % 2) / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (16, 16, 3), np.uint8)).resize((size * 4 // 3, size)).save(path)
    return folder

"""The `benchmark` command: time Feedline's loader against other loaders on a folder of photos."""

import argparse
import logging
import tempfile
from importlib import import_module
from pathlib import Path

import torch
import yaml

from feedline.engine.errors import DataError
from feedline.engine.program import COMMANDS
from feedline.extras import has_extra
from feedline.extras.benchmark.growth import write_crops
from feedline.extras.benchmark.speed import COMPARISONS
from feedline.extras.benchmark.turns import Setting

PARTS = ["speed", "growth", "arrays", "columns", "texts", "clips", *filter(has_extra, ("shards", "windows"))]
NOISE_PHOTOS = 2000  # for `--only gpu` with no root. Once they are decoded, their content does not change the speed.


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
    setting = parser.parse_args(arguments, Setting())
    on_noise = not setting.root and setting.only == ["gpu"]
    if on_noise and not torch.cuda.is_available():
        raise DataError("There is no GPU to measure.")
    has_data = on_noise or setting.part in ("windows", "arrays") or (setting.root and setting.root.exists())
    if not has_data or min(setting.workers, setting.turns) < 1:
        raise DataError(f"{setting.root} must be the data to measure on, and workers and turns at least 1.")
    logging.getLogger("feedline").setLevel(logging.ERROR)
    Path(".cache").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=".cache") as name:  # on the disk that a real cache would use
        setting.scratch = Path(name).absolute()
        if on_noise or setting.mixed > 0:
            folder = setting.scratch / "mixed"
            write_crops(setting.root, folder, setting.mixed or NOISE_PHOTOS, mixed=True)
            setting.root = folder
        import_module(f"feedline.extras.benchmark.{setting.part}").measure(setting)

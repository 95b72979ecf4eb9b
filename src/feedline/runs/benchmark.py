"""Measure Feedline's loader beside others on a folder of photos."""

import argparse
import logging
import tempfile
from importlib import import_module
from pathlib import Path

from feedline.benchmark import growth, speed, streaming
from feedline.benchmark.peers import Setting
from feedline.errors import DataError
from feedline.runs.program import COMMANDS


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "feedline benchmark", description=COMMANDS["benchmark"], formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("root", type=Path, nargs="?", help="Class folders of photos. Windows need none.")
    parser.add_argument(
        "--part", choices=["speed", "growth", "shards", "windows"], default="speed", help="What to measure."
    )
    parser.add_argument("--only", nargs="+", choices=speed.COMPARISONS, default=speed.COMPARISONS, help="For speed.")
    parser.add_argument("--mixed", type=int, default=0, help="Measure on so many crops of the photos, of mixed shapes.")
    parser.add_argument("--size", type=int, default=224, help="The side of the crops.")
    parser.add_argument("--batch_size", type=int, default=32, help="Images in a batch.")
    parser.add_argument("--workers", type=int, default=2, help="For every loader.")
    parser.add_argument("--turns", type=int, default=7, help="For every loader.")
    parser.add_argument("--seconds", type=float, default=1.0, help="The least length of a turn.")
    parser.add_argument(
        "--counts",
        type=int,
        nargs="+",
        default=[10_000, 100_000],
        help="The sizes of set for growth, shards and windows.",
    )
    options = parser.parse_args(arguments)
    has_photos = options.part == "windows" or (options.root and options.root.is_dir())
    if not has_photos or min(options.workers, options.turns) < 1:
        raise DataError(f"{options.root} must be a folder of class folders, and workers and turns at least 1.")
    logging.getLogger("feedline").setLevel(logging.ERROR)
    Path(".cache").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=".cache") as name:  # on the disk that a real cache would use
        scratch = Path(name).absolute()
        if options.part == "windows":  # by name, as the package may have been deleted
            windows = import_module("feedline.windows.benchmark")
            windows.measure(scratch, tuple(options.counts), options.batch_size, options.turns, options.seconds)
            return
        root = scratch / "mixed" if options.mixed > 0 else options.root
        if options.mixed > 0:
            growth.write_crops(options.root, root, options.mixed, mixed=True)
        setting = Setting(root, scratch, options.size, options.batch_size, options.workers)
        if options.part == "speed":
            speed.measure(setting, options.turns, options.seconds, options.only)
        elif options.part == "shards":
            streaming.measure(setting, options.turns, options.seconds, tuple(options.counts))
        else:
            growth.measure(options.root, scratch, tuple(options.counts))

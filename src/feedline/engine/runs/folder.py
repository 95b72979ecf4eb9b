"""The run folder: choosing and claiming one, and writing files in it."""

import json
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentParser

from feedline.engine.errors import DataError
from feedline.engine.files import WriteError, writing_to, written


def add_out(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path | None, help="A new or empty folder for the results. By default, one under runs/."
    )


def choose(out: Path | None, command: str) -> Path:
    """The folder given with `--out`, or else a new name under runs/. Nothing is created yet."""
    if out is not None:
        return out.expanduser()
    # The folder is created only after the data has passed its checks, so a timestamp alone could collide.
    return Path(f"runs/{command}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}")


def refuse_used(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise DataError(f"{out} is already in use, and no run is ever overwritten. Choose another --out.")


def claim(out: Path, options: dict[str, Any]) -> None:
    """Create the folder and its config.yaml. If two runs race for it, one gets a `DataError`."""
    refuse_used(out)
    config = out / "config.yaml"
    reusable = {key: options[key] for key in options if key not in ("out", "resume")}
    with writing_to(out):
        out.mkdir(parents=True, exist_ok=True)
        try:
            config.touch(exist_ok=False)
        except FileExistsError:
            refuse_used(out)
    with cleared_if_unwritten(out), written(config) as draft:
        draft.write_text(yaml.safe_dump(reusable, sort_keys=False, allow_unicode=True), "utf-8")


@contextmanager
def cleared_if_unwritten(out: Path) -> Iterator[None]:
    """Empty a newly claimed folder on a `WriteError`, so that the same command works once the disk has room.

    Use it only while the folder holds no results.
    """
    try:
        yield
    except WriteError:
        clear(out)
        raise


def clear(out: Path) -> None:
    """Delete the folder's contents. The folder itself stays, as it may be the user's own, or a mount point."""
    for path in out.iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def write_json(path: Path, value: object) -> None:
    with written(path) as draft:
        draft.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", "utf-8", "backslashreplace")

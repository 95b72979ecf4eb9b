"""The run folder: claiming one, and the files in it."""

import json
import time
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentParser

from feedline.errors import DataError


def add_out(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path | None, help="A new or empty folder for the results. By default, one under runs/."
    )


def choose(out: Path | None, command: str) -> Path:
    if out is not None:
        return out.expanduser()
    name = f"runs/{command}-{time.strftime('%Y%m%d-%H%M%S')}"
    return next(path for path in (Path(name + (f"-{n}" if n > 1 else "")) for n in range(1, 1000)) if not path.exists())


def refuse_used(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise DataError(f"{out} is already in use, and no run is ever overwritten. Choose another --out.")


def claim(out: Path, options: dict[str, Any]) -> None:
    """Make the folder with its config.yaml. Of two runs that race for it, one is refused."""
    refuse_used(out)
    try:
        out.mkdir(parents=True, exist_ok=True)
        with open(out / "config.yaml", "x", encoding="utf-8") as file:
            shared = {key: value for key, value in options.items() if key not in ("out", "resume")}
            yaml.safe_dump(shared, file, sort_keys=False, allow_unicode=True)
    except OSError as error:
        raise DataError(f"{out} cannot be written: {error.strerror}. Choose another --out.") from None


def write_metrics(out: Path, metrics: dict[str, Any]) -> None:
    (out / "metrics.json").write_text(
        json.dumps(metrics, indent=2, ensure_ascii=False) + "\n", "utf-8", "backslashreplace"
    )

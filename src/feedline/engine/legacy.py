"""Migrations for the files that releases 0.1.0 and 0.2.0 stored. Each runs when such a file is loaded.

The rest of the engine sees only today's forms. `tests/released` holds files of each release.
"""

from typing import Any

MOVED_CLASSES = {
    "feedline.images.digits.": "feedline.data.digits.",
    "feedline.sequences.strokes.": "feedline.data.digit_strokes.",
}


def with_moved_classes(text: str) -> str:
    """Replace the class paths that have moved, in a config, a command line or a single path."""
    for old, new in MOVED_CLASSES.items():
        text = text.replace(old, new)
    return text


def migrate_run_options(options: dict[str, Any]) -> dict[str, Any]:
    """Add the options that a checkpoint lacks, with the values that it ran by. Every scheduler then moved by epochs."""
    interval = "epoch" if options.get("lr_scheduler") else None
    missing = dict.fromkeys(("optimizer", "lr_scheduler", "monitor", "monitor_mode"))
    return missing | {"lr_scheduler_interval": interval} | options


def migrate_data_state(state: dict[str, Any]) -> dict[str, Any]:
    """Add what a DataModule's state lacks. Its model was trained without its own `on_after_batch_transfer`."""
    return {"options": {}, "model_hook": False} | state


def migrate_saver_state(state: dict[str, Any]) -> dict[str, Any]:
    """Add the monitor's mode. The only monitors were then a loss and a few scores."""
    return {"mode": "min" if state["monitor"].endswith("loss") else "max", "logged": {}} | state

"""The `feedline` program. Each script is one of its subcommands."""

import gc
import io
import logging
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

from feedline.engine.errors import AlreadyReportedError, DataError
from feedline.extras import has_extra

COMMANDS = {
    "train": "Train a model, and score its best checkpoint once on the test rows.",
    "evaluate": "Score a checkpoint on rows that its run never saw.",
    "predict": "Write a checkpoint's prediction for each input.",
    "audit": "Split the data and say what needs attention, without training.",
    "crossval": "Cross-validate: by groups, or walking forward in time.",
    "compare": "Say whether runs differ, on the test rows that they share.",
    "pack": "Write the split data as WebDataset shards, to stream from a folder or a URL.",
    "export": "Write a checkpoint as an ONNX model, with a program that predicts without torch.",
    "benchmark": "Measure the loader beside others, on a folder of photos.",
}
EXTRA_OF = {"pack": "shards", "export": "export", "benchmark": "benchmark"}
COMMANDS = {name: text for name, text in COMMANDS.items() if name not in EXTRA_OF or has_extra(EXTRA_OF[name])}


def main(arguments: Sequence[str] | None = None) -> None:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in COMMANDS:
        run(name, rest)
        return
    lines = "".join(f"\n  {command:10} {text}" for command, text in COMMANDS.items())
    usage = f"usage: feedline COMMAND [OPTIONS]\n{lines}\n\n`feedline COMMAND --help` lists the options."
    if name not in ("-h", "--help"):
        sys.exit(f"There is no command called {name!r}.\n{usage}")
    print(usage)


def run(name: str, arguments: Sequence[str] | None = None) -> None:
    """Run a command. A fault in the data or the options ends it with one message."""
    if os.getcwd() not in sys.path:  # where the user's own classes are found
        sys.path.append(os.getcwd())
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may lack the letters of a label or a file's name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        command = _imported(name)
        _quieten()
        command.main(list(sys.argv[1:] if arguments is None else arguments))
        _disconnect()
    except DataError as error:
        sys.exit(1 if isinstance(error, AlreadyReportedError) else f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    except SystemExit as error:
        if type(error).__name__ == "SIGTERMException":  # Lightning's, whose exit code would say that all went well
            print("Stopped by SIGTERM. A run that has a last.ckpt can go on with --resume.", file=sys.stderr)
            sys.exit(128 + signal.SIGTERM)
        raise


def _imported(name: str) -> ModuleType:
    """Importing torch makes a million objects that never die. Collecting among them slows the start and the exit."""
    module = "feedline.train" if name == "train" else f"feedline.engine.commands.{name}"
    if name in EXTRA_OF:
        module = f"feedline.extras.{EXTRA_OF[name]}.command"
    first = "torch" not in sys.modules
    gc.disable()
    try:
        return import_module(module)
    finally:
        if first:
            gc.freeze()
        gc.enable()


def _disconnect() -> None:
    """Gloo aborts a process that exits while one of its threads is still finishing the last collective."""
    from torch import distributed

    if distributed.is_available() and distributed.is_initialized():
        distributed.destroy_process_group()


def _quieten() -> None:
    """Leave out Lightning's banners, and its advice on things that Feedline sees to."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in (
        "does not have many workers",
        "smaller than the logging interval",
        "It is recommended to use `torch.utils.data.DistributedSampler`|Using `DistributedSampler`",
        "Total length of `.*` across ranks is zero",
        "WeightAveraging doesn't support sharding",
        "isinstance.treespec, LeafSpec",
    ):
        warnings.filterwarnings("ignore", f"(?s).*(?:{message})")

"""`--help` in short, and the nearest option to a mistyped one."""

import difflib
import sys
import textwrap
from collections.abc import Iterable
from typing import NoReturn

from jsonargparse import ArgumentParser

WIDTH = 120
# The options that get a line each. Our others are only named.
EXPLAINED = {
    *("data.root", "data.target", "data.table", "data.pattern", "data.label_column", "data.group_column"),
    *("data.time_column", "data.feature_columns", "data.balance", "data.batch_size", "data.num_workers"),
    *("data.size", "data.window", "data.horizon", "data.series_column", "data.max_length"),
    *("model.name", "model.net", "model.lr", "model.body_lr", "model.loss", "model.metrics"),
}
TRAINER = {
    "trainer.max_epochs": "By default, about 1,500 steps' worth.",
    "trainer.devices": "One by default. A number of processes, or a list of GPUs such as [1].",
    "trainer.precision": "Such as bf16-mixed.",
    "trainer.logger": "Beside TensorBoard. See configs/logger/.",
    "trainer.callbacks": "Add one with --trainer.callbacks+=CLASS.",
    "trainer.fast_dev_run": "Try each step on one batch, and keep nothing. See configs/debug/.",
}
EPILOG = (
    "A CLASS is one of ours by name, or your own as module.Class. These are the options of those chosen. Every other "
    "argument of Lightning's Trainer is --trainer.NAME. --help=all explains them all, with their types and defaults."
)


def print_help(parser: ArgumentParser, ours: set[str], in_full: bool) -> NoReturn:
    """Of the options `ours`, only the usual ones are explained. The user's own all are."""
    if in_full:
        parser.print_help()
        sys.exit(0)
    options = _options(parser)
    lines = [f"usage: {parser.usage}", "", str(parser.description)]
    lines += [f"  {action.dest.upper():27}{action.help}" for action in parser._actions if not action.option_strings]
    for section in ("", "data", "model", "trainer"):
        names = [name for name in options if name.rpartition(".")[0] == section and name not in ("data", "model")]
        explained = [name for name in names if name in EXPLAINED or name not in ours]
        explained = list(TRAINER) if section == "trainer" else explained
        lines.append("")
        for name in explained:
            text = TRAINER.get(name, options[name])
            lines += textwrap.wrap(text, WIDTH, initial_indent=f"  --{name:25}", subsequent_indent=" " * 29) or [name]
        if section != "trainer" and (others := [f"--{name}" for name in names if name not in explained]):
            lines += textwrap.wrap(" ".join(others), WIDTH, initial_indent="  ", subsequent_indent="  ")
    print(*lines, "", textwrap.fill(EPILOG, WIDTH), sep="\n")
    sys.exit(0)


def mistyped(typed: Iterable[str], parser: ArgumentParser) -> str | None:
    """A message for the first of these options that the parser lacks. None if it has them all."""
    known = _options(parser).keys() | {"help", "print_config"}
    for name in (name.removesuffix("+") for name in typed):
        section, _, rest = name.partition(".")
        is_nested = section in ("optimizer", "lr_scheduler") or f"{section}.{rest.partition('.')[0]}" in known
        if name in known or is_nested or rest.startswith("dict_kwargs"):
            continue
        last = name.rpartition(".")[2].replace("-", "_")
        likeness = {one: difflib.SequenceMatcher(None, last, one.rpartition(".")[2]).ratio() for one in sorted(known)}
        nearest = max(likeness, key=lambda one: (likeness[one], one.startswith(section), one in TRAINER))
        return f"There is no option --{name}." + f" Did you mean --{nearest}?" * (likeness[nearest] >= 0.6)
    return None


def _options(parser: ArgumentParser) -> dict[str, str]:
    """Each option's help text, by its name."""
    actions = (action for action in parser._actions if action.option_strings)
    hidden = "help", "print_shtab", "print_completion", "trainer"
    return {
        one.dest: str(one.help or "") for one in actions if one.dest not in hidden and not one.dest.endswith("help")
    }

"""`--help` in short, and the nearest option to a mistyped one."""

import difflib
import inspect
import sys
import textwrap
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from jsonargparse import ArgumentParser
from lightning import Trainer

import feedline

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
HIDDEN = "print_shtab", "print_completion", "print_config", "data", "model", "trainer"
EPILOG = (
    "A CLASS is one of ours by name, or your own as module.Class. These are the options of those chosen. Every other "
    "argument of Lightning's Trainer is --trainer.NAME. --help=all explains them all, with their types and defaults."
)


class Help:
    """The options of a command, with those of the chosen classes, which jsonargparse lists only under --data.help.

    Args:
        command: The command's parser.
        add_options: Adds its top-level options.
        classes: The class or function that `data` and `model` name.
    """

    def __init__(
        self, command: ArgumentParser, add_options: Callable[[ArgumentParser], None], classes: dict[str, Any]
    ) -> None:
        usage = f"{command.prog} [--data CLASS] [--model CLASS] [OPTIONS]"
        self.parser = parser = ArgumentParser(prog=command.prog, description=command.description, usage=usage)
        self.ours: set[str] = set()  # the options that the classes inherit from Feedline's
        add_options(parser)
        for key, chosen in classes.items():
            add = parser.add_class_arguments if isinstance(chosen, type) else parser.add_function_arguments
            add(chosen, key)
            for base in getattr(chosen, "__mro__", ()):
                if base.__module__.startswith(f"{feedline.__name__}."):
                    self.ours |= {f"{key}.{name}" for name in inspect.signature(base).parameters}
        for key in ("optimizer", "lr_scheduler"):
            parser.add_argument(f"--{key}", metavar="CLASS", help=f"In place of the model's, with --{key}.NAME.")
        parser.add_class_arguments(Trainer, "trainer")
        self.texts = {
            action.dest: action.help or ""
            for action in parser._actions
            if action.option_strings and action.dest not in HIDDEN and not action.dest.endswith("help")
        }

    def show(self, in_full: bool) -> NoReturn:
        """Print the help and exit. In short, it explains the usual options and the user's own, and names the rest."""
        parser = self.parser
        if in_full:
            parser.print_help()
            sys.exit(0)
        lines = [f"usage: {parser.usage}", "", str(parser.description)]
        lines += [f"  {action.dest.upper():27}{action.help}" for action in parser._actions if not action.option_strings]
        for section in ("", "data", "model"):
            names = [name for name in self.texts if name.rpartition(".")[0] == section]
            explained = {name: self.texts[name] for name in names if name in EXPLAINED or name not in self.ours}
            others = " ".join(f"--{name}" for name in names if name not in explained)
            lines += _explain(explained) + textwrap.wrap(others, WIDTH, initial_indent="  ", subsequent_indent="  ")
        print(*lines, *_explain(TRAINER), "", textwrap.fill(EPILOG, WIDTH), sep="\n")
        sys.exit(0)

    def mistyped(self, typed: Iterable[str]) -> str | None:
        """A message for the first of these options that does not exist, with the nearest that does. Or None."""
        known = sorted([*self.texts, "data", "model", "help", "print_config"])
        for name in (name.removesuffix("+") for name in typed):
            section, _, rest = name.partition(".")
            is_nested = section in ("optimizer", "lr_scheduler") or f"{section}.{rest.partition('.')[0]}" in known
            if name in known or is_nested or rest.startswith("dict_kwargs"):
                continue
            last = name.rpartition(".")[2].replace("-", "_")
            similarity = {one: difflib.SequenceMatcher(None, last, one.rpartition(".")[2]).ratio() for one in known}
            nearest = max(known, key=lambda one: (similarity[one], one.startswith(section), one in TRAINER))
            return f"There is no option --{name}." + f" Did you mean --{nearest}?" * (similarity[nearest] >= 0.6)
        return None


def _explain(texts: dict[str, str]) -> list[str]:
    """A blank line, and then each option with its help text."""
    lines = [""]
    for name, text in texts.items():
        lines += textwrap.wrap(text, WIDTH, initial_indent=f"  --{name:25}", subsequent_indent=" " * 29) or [name]
    return lines

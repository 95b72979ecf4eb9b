"""Parse a command's options, in LightningCLI's syntax."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import yaml
from jsonargparse import ArgumentParser, Namespace, set_parsing_settings
from lightning import LightningDataModule, Trainer
from lightning.pytorch.cli import LightningArgumentParser
from torch import nn

import feedline
from feedline.engine.contract import BringsModel
from feedline.engine.errors import DataError, needs_extra, some
from feedline.engine.legacy import with_moved_classes
from feedline.engine.program import COMMANDS
from feedline.engine.runs.configs import config_argument
from feedline.engine.runs.help import Help
from feedline.engine.runs.line import Line
from feedline.engine.saved import class_at, refuse_functions, vetted

AddArguments = Callable[[ArgumentParser], object]
DEFAULT_CLASSES = {"data": "feedline.GlyphLabDataModule", "model": "feedline.Classifier"}
CHOOSING_CLASSES = "config", "data", "model", "data.root", "data.init_args.root"  # shards under root bring a model
PRINT_FLAGS = {"comments": "with_comments", "skip_default": "skip_default", "skip_unset": "skip_unset"}
# A model's parameters with these names come from the data, unless the user gives them.
SIZES = ("num_classes", "vocab_size", "num_features")


class _Parser(LightningArgumentParser):
    """The sizes are declared as the targets of a link. jsonargparse makes its inner parsers of this class too."""

    def dump(self, *positional: Any, **options: Any) -> str:
        return str(super().dump(*positional, **options | {"skip_link_targets": False}))

    def add_function_arguments(self, *positional: Any, **options: Any) -> list[str]:
        options.pop("linked_targets", None)  # jsonargparse passes this on for a function too, which does not take it
        return super().add_function_arguments(*positional, **options)


class ParsedCommand:
    """A command's options. `--help` is answered here, and a wrong option raises a `DataError`.

    Args:
        add_arguments: Adds the options that only this command has.
        stored: A config that the line overrides, such as a checkpoint's.

    Attributes:
        config: All options, with their defaults.
        given: Those that the line or a config gives.
        typed: Those on the line itself, unparsed.
    """

    def __init__(self, command: str, line: Line, add_arguments: AddArguments, stored: str | None = None) -> None:
        self.typed = line.given
        # The options' help texts are slow to find, and only these two show them.
        set_parsing_settings(docstring_parse_attribute_docstrings=bool(self.typed.keys() & {"help", "print_config"}))
        for name in feedline.__all__:  # so that `--data ImageDataModule` finds its class
            getattr(feedline, name)
        self._add_arguments = add_arguments
        self.parser = self._make_parser(command)
        self.shards_error: DataError | None = None  # raised later, where the other nodes can be told
        self.given = Namespace({key: Namespace(class_path=path) for key, path in DEFAULT_CLASSES.items()})
        self.config = self.given

        problem = self._parse(line, stored)
        if not stored and (packed := self._packed_model()):
            problem = self._parse(line, yaml.safe_dump({"model": vetted(packed, "model", self.typed)}))
            self.refuse_stored_functions("model")
        if "help" in self.typed:
            self._help().show(in_full=self.typed["help"] == "all")
        if problem:
            raise DataError(f"{problem}\nSee {self.parser.prog} --help.")

    def instantiate(self, key: str, spec: Namespace) -> Any:
        """Make the `data`, the `model` or the Trainer's arguments from their part of a config."""
        try:
            return self.parser.instantiate(Namespace({key: spec}).clone())[key]
        except ValueError as error:  # jsonargparse wraps what a constructor raises
            raise (error.__cause__ if isinstance(error.__cause__, DataError) else error) from None

    def is_subclass(self, key: str, base: type) -> bool:
        """Whether `data` or `model` names such a class, and not a function."""
        chosen = class_at(self.config[key].class_path)
        return isinstance(chosen, type) and issubclass(chosen, base)

    def init_args(self, key: str) -> Namespace:
        """The options of `data` or `model`."""
        options: Namespace = self.config[key].get("init_args", Namespace())
        return options

    def options(self) -> dict[str, Any]:
        """All options as plain values, with paths that hold from any working directory."""
        plain: dict[str, Any] = yaml.safe_load(self.parser.dump(self.config, skip_unset=False))
        data = plain["data"].get("init_args", {})
        for name in ("root", "table", "split_from"):
            if isinstance(data.get(name), str) and "://" not in data[name]:
                data[name] = str(Path(data[name]).expanduser().absolute())
        return plain

    def refuse_stored_functions(self, *keys: str) -> None:
        for key in keys:
            refuse_functions(self.init_args(key), key, self.typed)

    def print_config(self, flags: list[str]) -> None:
        if unknown := set(flags) - {"", *PRINT_FLAGS}:
            raise DataError(f"--print_config takes {some(PRINT_FLAGS)}, and not {some(unknown)}.")
        chosen: dict[str, Any] = {keyword: flag in flags for flag, keyword in PRINT_FLAGS.items()}
        with needs_extra("comments"):
            print(self.parser.dump(self.config, **chosen), end="")
        sys.exit(0)

    def _parse(self, line: Line, stored: str | None) -> str | None:
        """Fill `config`, or return what is wrong. In that case `config` still names the classes, if they are valid."""
        try:
            self.given = self.parser.parse_args(_words(line, stored), defaults=False)
            self.config = self.parser.parse_object(self.given.clone())
        except argparse.ArgumentError as error:
            choosing = [(name, value) for name, value in line.options if name in CHOOSING_CLASSES]
            if choosing == line.options or self._parse(Line(line.positional, choosing), stored):
                return _innermost(error)
            return self._help().mistyped(self.typed) or _innermost(error)
        return None

    def _packed_model(self) -> dict[str, Any] | None:
        """The model that packed shards bring, unless `--model` or a config gives one."""
        model = self.given.model
        from_config = {f"model.{name}" for name in vars(model.get("init_args", Namespace()))} - self.typed.keys()
        is_chosen = model.class_path != DEFAULT_CLASSES["model"] or from_config or "model" in self.typed
        if is_chosen or "help" in self.typed or not self.is_subclass("data", BringsModel):
            return None
        try:
            data: BringsModel = self.instantiate("data", self.config.data)
            return data.packed_model()
        except DataError as error:
            self.shards_error = error
            return None

    def _make_parser(self, command: str) -> LightningArgumentParser:
        parser = _Parser(prog=f"feedline {command}", description=COMMANDS[command], exit_on_error=False)
        self._add_top_level_options(parser)
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.add_subclass_arguments(nn.Module, "model")
        parser.add_subclass_arguments(LightningDataModule, "data")
        parser.add_optimizer_args()
        parser.add_lr_scheduler_args()
        parser.set_defaults({"trainer.num_sanity_val_steps": 0, "trainer.enable_model_summary": False})
        # As the targets of a link, the sizes need not be given. `Cli.make_model` fills them in.
        model: Any = next(action for action in parser._actions if action.dest == "model")
        model.sub_add_kwargs["linked_targets"] = {f"{inner}{name}" for inner in ("", "net.") for name in SIZES}
        return parser

    def _add_top_level_options(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "-c", "--config", action="config", help="A YAML file of options, such as configs/images.yaml."
        )
        parser.add_argument(
            "--seed", type=int, default=0, help="Of the weights, order and augmentation, never of the split."
        )
        self._add_arguments(parser)
        parser.add_argument(
            "--lr_scheduler_interval",
            type=Literal["step", "epoch"] | None,
            help="When --lr_scheduler moves. By default each epoch, but each step for OneCycleLR and CyclicLR.",
        )

    def _help(self) -> Help:
        classes = {key: class_at(self.config[key].class_path) for key in DEFAULT_CLASSES}
        return Help(self.parser, self._add_top_level_options, classes)


def _innermost(error: BaseException) -> str:
    """The option at fault and the first cause, without jsonargparse's account of each type that it tried."""
    chain = [error]
    while chain[-1].__cause__:
        chain.append(chain[-1].__cause__)
    option, *rest = str([one for one in chain if isinstance(one, argparse.ArgumentError)][-1]).splitlines()
    return f"{option} {' '.join(str(chain[-1]).split())}" if rest else option


def _words(line: Line, stored: str | None) -> list[str]:
    """The arguments for jsonargparse: the default classes, the stored config, and then the line's own."""
    # As the parser's defaults, these classes would hand their own defaults on to any other.
    options: list[tuple[str, str | None]] = [*DEFAULT_CLASSES.items(), *([("config", stored)] if stored else [])]
    words = []
    for name, value in options + line.options:
        if name == "config" and value:
            words.append(f"--config={config_argument(value)}")
        elif name not in ("help", "print_config"):
            words.append(f"--{name}" if value is None else f"--{name}={value}")
    dashed = any(word.startswith("-") for word in line.positional)
    return [*map(with_moved_classes, words), *["--"] * dashed, *line.positional]

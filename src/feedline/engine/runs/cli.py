"""A command's options, as LightningCLI has them. A command then builds the parts in the order that it needs."""

import argparse
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np
import yaml
from jsonargparse import ArgumentParser, Namespace, set_parsing_settings
from lightning import LightningDataModule, LightningModule, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.cli import LightningArgumentParser
from lightning.pytorch.loggers import Logger
from torch import nn

import feedline
from feedline.engine.contract import BringsModel, SetsPreprocessing, SizedByData
from feedline.engine.errors import DataError, needs_extra, some
from feedline.engine.evaluation.data_info import data_target, declared_sizes
from feedline.engine.loading.nodes import is_launched
from feedline.engine.options import Options
from feedline.engine.program import COMMANDS
from feedline.engine.runs.help import mistyped, print_help
from feedline.engine.runs.line import Line
from feedline.engine.runs.optimizer import replace_optimizers
from feedline.engine.runs.progress import EpochLines
from feedline.engine.runs.slurm import requeue_signal
from feedline.engine.runs.stops import listen
from feedline.engine.saved import class_at, refuse_functions, vetted, with_moved_classes

PACKAGE = Path(feedline.__file__).parent
DEFAULT_DATA, DEFAULT_MODEL = "feedline.GlyphLabDataModule", "feedline.Classifier"
PRINT_FLAGS = {"comments": "with_comments", "skip_default": "skip_default", "skip_unset": "skip_unset"}
# A model's parameters with these names come from the data, unless the user gives them.
SIZES = ("num_classes", "vocab_size", "num_features")
SIZED_BY_KEYWORD = ("timm.create_model",)  # these take num_classes among their **kwargs, where no parser sees it


class _Parser(LightningArgumentParser):
    """The sizes are declared as the targets of a link. jsonargparse makes its inner parsers of this class too."""

    def dump(self, *positional: Any, **options: Any) -> str:
        return str(super().dump(*positional, **options | {"skip_link_targets": False}))

    def add_function_arguments(self, *positional: Any, **options: Any) -> list[str]:
        options.pop("linked_targets", None)  # jsonargparse passes this on for a function too, which does not take it
        return super().add_function_arguments(*positional, **options)


class Cli:
    """`config` holds the options. `stored` is a config that the line overrides, such as a checkpoint's."""

    def __init__(
        self, command: str, line: Line, add_arguments: Callable[[ArgumentParser], object], stored: str | None = None
    ) -> None:
        # The options' help texts are slow to find, and only these two show them.
        set_parsing_settings(docstring_parse_attribute_docstrings=bool(line.given.keys() & {"help", "print_config"}))
        for name in feedline.__all__:  # so that `--data ImageDataModule` finds its class
            getattr(feedline, name)
        self._add, self.typed, self._restored = add_arguments, line.given, stored is not None
        self.parser = self._make_parser(command)
        self._unread: DataError | None = None
        try:
            self._parse(line, stored)
        except argparse.ArgumentError as error:
            if "help" in self.typed:
                classes = {"data": DEFAULT_DATA, "model": DEFAULT_MODEL}  # as when no checkpoint is given yet
                self.config = Namespace({key: Namespace(class_path=path) for key, path in classes.items()})
                self._print_help()
            problem = self._mistyped(line, stored) or _innermost(error)
            raise DataError(f"{problem}\nSee {self.parser.prog} --help.") from None
        if "help" in self.typed:
            self._print_help()
        if self.config.seed < 0:
            raise DataError("The option seed must be at least 0.")
        self._follow_seed()
        self._choose_one_device()
        # Left in, a default such as 1000 classes would be written to a config or a manifest, and then count as given.
        keys = [key for key in self.config.keys() if key.startswith("model.")]  # noqa: SIM118 - the nested ones too
        self._sizes = [key for key in keys if key.rpartition(".")[2] in SIZES and not self._given.get(key)]
        for key in self._sizes:
            del self.config[key]
        if "print_config" in self.typed:
            self._print_config((self.typed["print_config"] or "").split(","))

    def make_data(self, **changes: Any) -> LightningDataModule:
        """`changes` replace those options that the class has."""
        if not self._restored:
            self._follow_model()
        spec = self.config.data.clone()
        for name in changes.keys() & set(spec.get("init_args", {}).keys()):
            spec.init_args[name] = changes[name]
        data: LightningDataModule = self._make("data", spec)
        if isinstance(data, Options):
            data.inherited = self._inherited(vars(spec.get("init_args", Namespace())))
        return data

    def _inherited(self, options: dict[str, Any]) -> frozenset[str]:
        """The data's options that the user did not choose: a checkpoint's, a model's, and our own configs' values."""
        presets = [_data_options_in(path) for path in _our_configs()]

        def is_preset(name: str) -> bool:
            return any(np.array_equal(preset[name], options[name]) for preset in presets if name in preset)

        untyped = (name for name in options if f"data.{name}" not in self.typed)
        return frozenset(name for name in untyped if self._restored or is_preset(name))

    def make_model(self, data: LightningDataModule | None = None) -> LightningModule:
        if self._unread:
            raise self._unread
        sizes = declared_sizes(data)
        for key in self._sizes:
            if size := sizes[key.rpartition(".")[2]]:
                self.config[key] = int(size)
        if sizes["num_classes"] and "resume" not in self.typed:
            self._size_by_keyword(int(sizes["num_classes"]))
        try:
            made = self._make("model", self.config.model)
        except (TypeError, ValueError) as error:
            unfilled = (key for key in self._sizes if key not in self.config)
            if lacking := next((key for key in unfilled if repr(key.rpartition(".")[2]) in str(error)), None):
                option = lacking.replace(".init_args", "")
                raise DataError(f"This data does not say what the model's --{option} is. Give it.") from None
            raise
        model: LightningModule = made if isinstance(made, LightningModule) else class_at(DEFAULT_MODEL)(made)
        optimizer, scheduler = (self.config.as_dict().get(key) for key in ("optimizer", "lr_scheduler"))
        if isinstance(model, SizedByData):
            self._refuse_idle_options(data, replaces_optimizer=bool(optimizer))
        if self.config.lr_scheduler_interval and not scheduler:
            raise DataError("Leave out --lr_scheduler_interval. It would do nothing, as there is no --lr_scheduler.")
        if optimizer or scheduler:
            replace_optimizers(model, optimizer, scheduler, self.config.lr_scheduler_interval)
        return model

    def _size_by_keyword(self, num_classes: int) -> None:
        for spec in (self.config.model, self.config.get("model.init_args.net")):
            if spec and spec.class_path in SIZED_BY_KEYWORD:
                spec.dict_kwargs = {"num_classes": num_classes} | dict(spec.get("dict_kwargs") or {})

    def _refuse_idle_options(self, data: LightningDataModule | None, replaces_optimizer: bool) -> None:
        """Those that would have no effect, as they belong to an optimiser or a loss that has been replaced."""
        for name in ("lr", "weight_decay"):
            if replaces_optimizer and f"model.{name}" in self.typed:
                raise DataError(f"--optimizer replaces the model's own. Give --optimizer.{name}, not --model.{name}.")
        if self.config.get("model.init_args.loss") and "model.label_smoothing" in self.typed:
            raise DataError("--model.loss replaces the model's own, so --model.label_smoothing would do nothing.")
        for name in ("mix", "label_smoothing") if data_target(data).name != "classes" else ():
            if f"model.{name}" in self.typed and self.config.model.init_args[name]:
                raise DataError(f"Leave out --model.{name}. It would do nothing, as target is not class.")

    def make_loggers(self, specs: list[Namespace]) -> list[Logger]:
        """From `--trainer.logger`, as a list."""
        spec = self.config.trainer.clone()
        spec.update(Namespace(logger=specs, callbacks=None, profiler=None, plugins=None))
        with needs_extra("loggers"):
            return list(self._make("trainer", spec).logger) if specs else []

    def make_trainer(self, callbacks: Sequence[Any] = (), **overrides: Any) -> Trainer:
        """A Trainer with the `--trainer` options. `callbacks` follow the user's. An override of None is ignored."""
        spec = self.config.trainer.clone()
        spec.logger = False  # see `make_loggers`
        options = vars(self._make("trainer", spec))
        options |= {name: value for name, value in overrides.items() if value is not None}
        own = options["callbacks"] or []
        options["callbacks"] = [*(own if isinstance(own, list) else [own]), *callbacks]
        if options["strategy"] in ("ddp_spawn", "ddp_fork"):  # these would keep the scores in the children
            options["strategy"] = "ddp"
        own_bar = any(isinstance(callback, ProgressBar) for callback in options["callbacks"])
        if options["enable_progress_bar"] is None and not own_bar and not sys.stdout.isatty():
            options["enable_progress_bar"], options["callbacks"] = False, [*options["callbacks"], EpochLines()]
        # Under SLURM, Lightning loads any hpc_ckpt file that it finds here, by default in the working directory.
        options["default_root_dir"] = options["default_root_dir"] or "runs"
        try:
            trainer = Trainer(**options)
        except (MisconfigurationException, TypeError, ValueError) as error:
            raise DataError(f"The trainer's options cannot work here: {error}") from None
        if number := requeue_signal(trainer):  # Lightning leaves a signal alone that has a handler
            listen(number)
        return trainer

    def options(self) -> dict[str, Any]:
        """All options as plain values, with paths that hold from any working directory."""
        plain: dict[str, Any] = yaml.safe_load(self.parser.dump(self.config, skip_unset=False))
        data = plain["data"].get("init_args", {})
        for name in ("root", "table", "split_from"):
            if isinstance(data.get(name), str) and "://" not in data[name]:
                data[name] = str(Path(data[name]).expanduser().absolute())
        return plain

    def refuse_stored_functions(self, key: str) -> None:
        refuse_functions(self.config[key].get("init_args", Namespace()), key, self.typed)

    def _parse(self, line: Line, stored: str | None) -> None:
        """Packed shards bring their model's options, which stand unless --model or a config gives a model."""
        try:
            self._read(line, stored)
            if not self._class_is("data", BringsModel):
                return
        except argparse.ArgumentError:  # perhaps for an option that only the packed model has
            pass
        packed = None
        if not stored and not self.typed.keys() & {"model", "help"}:
            others = [(name, value) for name, value in line.options if not name.startswith("model.")]
            self._read(Line(line.positional, others), None)
            packed = self._packed_model() if self._given.model.as_dict() == {"class_path": DEFAULT_MODEL} else None
        packed = packed and vetted(packed, "model", self.typed)
        self._read(line, yaml.safe_dump({"model": packed}) if packed else stored)
        if packed:
            self.refuse_stored_functions("model")

    def _read(self, line: Line, stored: str | None) -> None:
        self._given = self.parser.parse_args(_words(line, stored), defaults=False)
        self.config = self.parser.parse_object(self._given.clone())

    def _packed_model(self) -> dict[str, Any] | None:
        if not self._class_is("data", BringsModel):
            return None
        try:
            return cast(dict[str, Any] | None, self._make("data", self.config.data).packed_model())
        except DataError as error:  # the command meets it again where it can tell the other nodes
            self._unread = error
            return None

    def _make_parser(self, command: str) -> LightningArgumentParser:
        parser = _Parser(prog=f"feedline {command}", description=COMMANDS[command], exit_on_error=False)
        self._add_own_options(parser)
        parser.add_lightning_class_args(Trainer, "trainer")
        # As the targets of a link, the sizes need not be given. `make_model` fills them in.
        parser.add_subclass_arguments(nn.Module, "model")
        parser.add_subclass_arguments(LightningDataModule, "data")
        parser.add_optimizer_args()
        parser.add_lr_scheduler_args()
        parser.set_defaults({"trainer.num_sanity_val_steps": 0, "trainer.enable_model_summary": False})
        model: Any = next(action for action in parser._actions if action.dest == "model")
        model.sub_add_kwargs["linked_targets"] = {f"{inner}{name}" for inner in ("", "net.") for name in SIZES}
        return parser

    def _add_own_options(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "-c", "--config", action="config", help="A YAML file of options, such as configs/images.yaml."
        )
        parser.add_argument(
            "--seed", type=int, default=0, help="Of the weights, order and augmentation, never of the split."
        )
        self._add(parser)
        parser.add_argument(
            "--lr_scheduler_interval",
            type=Literal["step", "epoch"] | None,
            help="When --lr_scheduler moves. By default each epoch, but each step for OneCycleLR and CyclicLR.",
        )

    def _make(self, key: str, spec: Namespace) -> Any:
        try:
            return self.parser.instantiate(Namespace({key: spec}).clone())[key]
        except ValueError as error:  # jsonargparse wraps what a constructor raises
            raise (error.__cause__ if isinstance(error.__cause__, DataError) else error) from None

    def _class_is(self, key: str, base: type) -> bool:
        """Whether `data` or `model` names such a class, and not a function."""
        chosen = class_at(self.config[key].class_path)
        return isinstance(chosen, type) and issubclass(chosen, base)

    def _follow_seed(self) -> None:
        """The data's seed is the run's, unless it was given by itself."""
        key = "data.init_args.seed"
        alone = "data.seed" in self.typed or (key in self._given and "seed" not in self.typed)
        if not alone and self._class_is("data", Options) and key in self.config:
            self.config[key] = self.config.seed

    def _choose_one_device(self) -> None:
        """Lightning would take every GPU. Several processes need the user's word, or a launcher."""
        trainer = self.config.trainer
        wants_several = trainer.strategy != "auto" or trainer.num_nodes > 1 or is_launched()
        if "trainer.devices" not in self._given and not wants_several:
            trainer.devices = 1

    def _follow_model(self) -> None:
        """A model with pretrained weights sets the options of the data that those need."""
        if not self._class_is("model", SetsPreprocessing):
            return
        data, model = (self.config[key].get("init_args", Namespace()) for key in ("data", "model"))
        if "data.size" in self.typed and "size" in model and "size" in data:
            model.size = data.size
        wanted = self._make("model", self.config.model).required_data_options()
        if not all(name in data for name in wanted):  # then the model itself checks what it is given
            return
        for name, value in wanted.items():
            if f"data.{name}" in self.typed and data[name] != value:
                raise DataError(f"The option {name} comes from the model's weights, which need {value}. Leave it out.")
            data[name] = value

    def _print_config(self, flags: list[str]) -> None:
        if unknown := set(flags) - {"", *PRINT_FLAGS}:
            raise DataError(f"--print_config takes {some(PRINT_FLAGS)}, and not {some(unknown)}.")
        chosen: dict[str, Any] = {keyword: flag in flags for flag, keyword in PRINT_FLAGS.items()}
        with needs_extra("comments"):
            print(self.parser.dump(self.config, **chosen), end="")
        sys.exit(0)

    def _mistyped(self, line: Line, stored: str | None) -> str | None:
        """If an option does not exist for the chosen classes, say so, with the nearest that does."""
        choosing = [(name, value) for name, value in line.options if name in ("config", "data", "model")]
        try:
            self._read(Line(line.positional, choosing), stored)
        except argparse.ArgumentError:
            return None
        return mistyped(self.typed, self._flat_parser())

    def _print_help(self) -> None:
        print_help(self._flat_parser(), self._options_of_ours(), in_full=self.typed["help"] == "all")

    def _options_of_ours(self) -> set[str]:
        """Those that the chosen classes have from Feedline, rather than from their user."""
        names = set()
        for key in ("data", "model"):
            bases = getattr(class_at(self.config[key].class_path), "__mro__", ())
            for base in (base for base in bases if base.__module__.startswith(f"{feedline.__name__}.")):
                names |= {f"{key}.{name}" for name in inspect.signature(base).parameters}
        return names

    def _flat_parser(self) -> ArgumentParser:
        """With the options of the chosen classes, which jsonargparse lists only under --data.help."""
        usage = f"{self.parser.prog} [--data CLASS] [--model CLASS] [OPTIONS]"
        shown = ArgumentParser(prog=self.parser.prog, description=self.parser.description, usage=usage)
        self._add_own_options(shown)
        for key in ("data", "model"):
            chosen = class_at(self.config[key].class_path)
            add = shown.add_class_arguments if isinstance(chosen, type) else shown.add_function_arguments
            add(chosen, key)
        shown.add_argument(
            "--optimizer", metavar="CLASS", help="In place of the model's, with --optimizer.lr and so on."
        )
        shown.add_argument("--lr_scheduler", metavar="CLASS", help="In place of the model's, with --lr_scheduler.NAME.")
        shown.add_class_arguments(Trainer, "trainer")
        return shown


def _innermost(error: BaseException) -> str:
    """The option at fault and the first cause, without jsonargparse's account of each type that it tried."""
    chain = [error]
    while chain[-1].__cause__:
        chain.append(chain[-1].__cause__)
    option, *rest = str([one for one in chain if isinstance(one, argparse.ArgumentError)][-1]).splitlines()
    return f"{option} {' '.join(str(chain[-1]).split())}" if rest else option


def _words(line: Line, stored: str | None) -> list[str]:
    # As the parser's defaults, these classes would hand their own defaults on to any other.
    words = [
        f"--model={DEFAULT_MODEL}",
        f"--data={DEFAULT_DATA}",
        *([f"--config={_migrated(stored)}"] if stored else []),
    ]
    for name, value in line.options:
        if name not in ("help", "print_config"):
            value = _migrated(_find_config(value)) if name == "config" and value else value
            words.append(f"--{name}" if value is None else f"--{name}={value}")
    dashed = any(word.startswith("-") for word in line.positional)
    return [*map(with_moved_classes, words), *["--"] * dashed, *line.positional]


def _find_config(value: str) -> str:
    """An installed Feedline has its configs with it, so configs/NAME.yaml works from any folder."""
    name = Path(Path(value).as_posix().removeprefix("configs/"))
    if os.path.exists(value) or not name.name:
        return value
    ours = (folder / "configs" / name.with_suffix(".yaml") for folder in (PACKAGE, PACKAGE.parents[1]))
    return next((str(path) for path in ours if path.is_file()), value)


def _our_configs() -> list[Path]:
    return [path for folder in (PACKAGE, PACKAGE.parents[1]) for path in folder.glob("configs/*.yaml")]


def _data_options_in(config: Path) -> dict[str, Any]:
    """Nothing, for a config of the user's own in that folder which has another form."""
    with suppress(yaml.YAMLError, KeyError, TypeError, ValueError):
        return dict(yaml.safe_load(config.read_text("utf-8"))["data"]["init_args"])
    return {}


def _migrated(config: str) -> str:
    """A config's path or, if it names a class that has moved since it was written, its text with the new name."""
    text = Path(config).read_text("utf-8") if os.path.isfile(config) else ""
    return config if with_moved_classes(text) == text else with_moved_classes(text)

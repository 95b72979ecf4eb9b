"""The command line: LightningCLI parses it, and a command then builds the parts in the order that it needs."""

import argparse
import logging
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentParser, Namespace, set_parsing_settings
from lightning import LightningDataModule, LightningModule, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from torch import nn

import feedline
from feedline.core.errors import DataError
from feedline.core.named import class_at
from feedline.models.classifier import Classifier
from feedline.runs.program import COMMANDS

PACKAGE = Path(feedline.__file__).parent
DEFAULT_DATA = "feedline.GlyphLabDataModule"
# A model's parameters with these names come from the data, unless the user gives them.
SIZES = ("num_classes", "vocab_size")
_CHOOSING = "A CLASS is one of ours by name, or your own as module.Class. These are the options of those chosen."


class Cli(LightningCLI):
    """`config` holds the options. `stored` is a config that the arguments override, such as a checkpoint's."""

    def __init__(
        self,
        command: str,
        arguments: Sequence[str],
        add_arguments: Callable[[ArgumentParser], object],
        stored: dict[str, Any] | None = None,
    ) -> None:
        _quieten()
        set_parsing_settings(docstring_parse_attribute_docstrings=True)
        for name in feedline.__all__:  # so that `--data ImageDataModule` finds its class
            getattr(feedline, name)
        self._add = add_arguments
        self._arguments = [
            _find_config(word, before) for before, word in zip(["", *arguments], arguments, strict=False)
        ]
        self._typed = {word.partition("=")[0].replace(".init_args", "") for word in arguments}
        self._stored = stored
        super().__init__(
            run=False,
            seed_everything_default=False,
            save_config_callback=None,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
            parser_kwargs={
                "prog": f"feedline {command}",
                "description": COMMANDS[command],
                "exit_on_error": False,
            },
        )

    def add_default_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument(
            "--seed", type=int, default=0, help="Of the weights, order and augmentation, never of the split."
        )
        self._add(parser)

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.add_subclass_arguments(nn.Module, "model")
        parser.add_subclass_arguments(LightningDataModule, "data")
        parser.set_defaults({"trainer.num_sanity_val_steps": 0, "trainer.enable_model_summary": False})

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        helping = {"-h", "--help"} & set(self._arguments)
        words = [word for word in self._arguments if word not in helping]
        if self._stored:
            words = ["--config", yaml.safe_dump(self._stored), *words]
        try:
            # As the parser's defaults, these classes would hand their own defaults on to any other.
            self._parse(parser, ["--model=feedline.Classifier", f"--data={DEFAULT_DATA}", *words])
        except DataError:
            if not helping:
                raise
            parser.parse_args(["--help"])
        if helping:
            self._print_help(parser)
        if self.config.seed < 0:
            raise DataError("The option seed must be at least 0.")
        self._follow_seed()

    def instantiate_classes(self) -> None:
        """Nothing yet: the data must be set up before the model is made."""

    def _set_seed(self) -> None:
        """Each command seeds what it makes."""

    def make_data(self) -> LightningDataModule:
        if self._stored is None and not self.config.get("resume"):
            self._follow_model()
        data: LightningDataModule = self._make("data")
        return data

    def make_model(self, data: LightningDataModule | None = None) -> LightningModule:
        for key in self.config.keys():  # noqa: SIM118 - this lists the nested keys
            name = key.rpartition(".")[2]
            if key.startswith("model.") and name in SIZES and not self._given.get(key) and getattr(data, name, None):
                self.config[key] = int(getattr(data, name))
        model = self._make("model")
        return model if isinstance(model, LightningModule) else Classifier(model)

    def make_trainer(self, callbacks: Sequence[Any] = (), **overrides: Any) -> Trainer:
        options = vars(self._make("trainer")) | overrides
        own = options["callbacks"] or []
        options["callbacks"] = [*(own if isinstance(own, list) else [own]), *callbacks]
        if options["strategy"] in ("ddp_spawn", "ddp_fork"):  # these would keep the scores in the children
            options["strategy"] = "ddp"
        try:
            return Trainer(**options)
        except (MisconfigurationException, TypeError, ValueError) as error:
            raise DataError(f"The trainer's options cannot work here: {error}") from None

    def options(self) -> dict[str, Any]:
        """All options as plain values, with paths that hold from any working directory."""
        plain: dict[str, Any] = yaml.safe_load(self.parser.dump(self.config, skip_unset=False))
        data = plain["data"].get("init_args", {})
        for name in ("root", "table"):
            if isinstance(data.get(name), str) and "://" not in data[name]:
                data[name] = str(Path(data[name]).expanduser().absolute())
        return plain

    def _make(self, key: str) -> Any:
        try:
            return self.parser.instantiate(Namespace({key: self.config[key]}).clone())[key]
        except ValueError as error:  # jsonargparse wraps what a constructor raises
            raise (error.__cause__ if isinstance(error.__cause__, DataError) else error) from None

    def _parse(self, parser: LightningArgumentParser, words: list[str]) -> None:
        try:
            self.config = parser.parse_args(words)
        except argparse.ArgumentError as error:
            wanted = re.search(rf"are required:.*?({'|'.join(SIZES)})", str(error))
            inner = "net." if 'key "net"' in str(error) else ""
            if not wanted or (placeholder := f"--model.{inner}{wanted[1]}=0") in words:
                raise DataError(f"{_plainly(str(error))}\nSee {parser.prog} --help.") from None
            self._parse(parser, [*words, placeholder])  # `make_model` fills in the number
        else:
            self._given = parser.parse_args(words, defaults=False)

    def _follow_seed(self) -> None:
        """The data's seed is the run's, unless it was given by itself."""
        key = "data.init_args.seed"
        alone = "--data.seed" in self._typed or (key in self._given and "--seed" not in self._typed)
        kind = class_at(self.config.data.class_path)
        if not alone and isinstance(kind, type) and issubclass(kind, feedline.DataModule) and key in self.config:
            self.config[key] = self.config.seed

    def _follow_model(self) -> None:
        """A model with `preprocessing`, such as one with pretrained weights, sets those options of the data."""
        if not hasattr(class_at(self.config.model.class_path), "preprocessing"):
            return
        data, model = (self.config[key].get("init_args", Namespace()) for key in ("data", "model"))
        if "size" not in data:  # then the model itself checks what it is given
            return
        if "--data.size" in self._typed and "size" in model:
            model.size = data.size
        for name, value in self._make("model").preprocessing.items():
            if f"--data.{name}" in self._typed and data[name] != value:
                raise DataError(f"The option {name} comes from the model's weights, which need {value}. Leave it out.")
            data[name] = value

    def _print_help(self, parser: LightningArgumentParser) -> None:
        """jsonargparse lists a class's options only under --data.help, where few look."""
        shown = ArgumentParser(
            prog=parser.prog,
            description=parser.description,
            usage=f"{parser.prog} [--data CLASS] [--model CLASS] [OPTIONS]",
            epilog=_CHOOSING,
        )
        shown.add_argument("--config", help="A YAML file of options, such as configs/images.yaml.")
        shown.add_argument("--print_config", action="store_true", help="Print all options and stop.")
        self.add_default_arguments_to_parser(shown)  # type: ignore[arg-type]
        for key in ("data", "model"):
            kind = class_at(self.config[key].class_path)
            add = shown.add_class_arguments if isinstance(kind, type) else shown.add_function_arguments
            add(kind, key)
        shown.add_class_arguments(Trainer, "trainer")
        shown.print_help()
        sys.exit(0)


def _plainly(message: str) -> str:
    """jsonargparse's message on one line, without its account of each type that it tried."""
    noise = ("Does not validate", "Subtypes:", "Errors:", "Given value", "Expected a <class 'NoneType'>")
    lines = (line.strip().removeprefix("- ") for line in message.splitlines())
    return " ".join(dict.fromkeys(line for line in lines if not line.startswith(noise)))


def _find_config(word: str, before: str) -> str:
    """An installed Feedline has its configs with it, so configs/NAME.yaml works from any folder."""
    flag, _, value = word.partition("=") if word.startswith("--config=") else (before, "", word)
    if flag in ("--config", "-c") and not Path(value).exists() and str(Path(value).parent) in (".", "configs"):
        for folder in (PACKAGE / "configs", PACKAGE.parents[1] / "configs"):
            if (packaged := folder / f"{Path(value).stem}.yaml").is_file():
                return word.removesuffix(value) + str(packaged)
    return word


def _quieten() -> None:
    """Leave out Lightning's banners, and its advice on things that Feedline sees to."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in (
        "does not have many workers",
        "smaller than the logging interval",
        "It is recommended to use `torch.utils.data.DistributedSampler`|Using `DistributedSampler`",
        "Total length of `.*` across ranks is zero",
        "was called before the ``update`` method",
        "isinstance.treespec, LeafSpec",
    ):
        warnings.filterwarnings("ignore", f"(?s).*(?:{message})")

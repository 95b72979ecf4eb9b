"""Build a command's DataModule, model, loggers and Trainer from its options."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from jsonargparse import Namespace
from lightning import LightningDataModule, LightningModule, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loggers import Logger

from feedline.engine.contract import SetsPreprocessing, SizedByData
from feedline.engine.errors import DataError, needs_extra
from feedline.engine.evaluation.data_info import data_target, declared_sizes
from feedline.engine.loading.nodes import is_launched
from feedline.engine.options import Options
from feedline.engine.runs.configs import bundled_data_options
from feedline.engine.runs.line import Line
from feedline.engine.runs.optimizer import replace_optimizers
from feedline.engine.runs.parsing import DEFAULT_CLASSES, SIZES, AddArguments, ParsedCommand
from feedline.engine.runs.progress import EpochLines
from feedline.engine.runs.slurm import requeue_signal
from feedline.engine.runs.stops import listen
from feedline.engine.saved import class_at

SIZED_BY_KEYWORD = ("timm.create_model",)  # these take num_classes among their **kwargs, where no parser sees it


class Cli(ParsedCommand):
    """Like LightningCLI, but a command builds the parts itself, in the order that it needs."""

    def __init__(self, command: str, line: Line, add_arguments: AddArguments, stored: str | None = None) -> None:
        super().__init__(command, line, add_arguments, stored)
        self._restored = stored is not None
        if self.config.seed < 0:
            raise DataError("The option seed must be at least 0.")
        self._follow_seed()
        self._choose_one_device()
        # Left in, a default such as 1000 classes would be written to a config or a manifest, and then count as given.
        keys = [key for key in self.config.keys() if key.startswith("model.")]  # noqa: SIM118 - the nested ones too
        self._sizes = [key for key in keys if key.rpartition(".")[2] in SIZES and not self.given.get(key)]
        for key in self._sizes:
            del self.config[key]
        if "print_config" in self.typed:
            self.print_config((self.typed["print_config"] or "").split(","))

    def make_data(self, **changes: Any) -> LightningDataModule:
        """`changes` replace those options that the class has."""
        if not self._restored:
            self._follow_model()
        spec = self.config.data.clone()
        for name in changes.keys() & vars(self.init_args("data")):
            spec.init_args[name] = changes[name]
        data: LightningDataModule = self.instantiate("data", spec)
        if isinstance(data, Options):
            data.inherited = self._inherited(vars(spec.get("init_args", Namespace())))
        return data

    def _inherited(self, options: dict[str, Any]) -> frozenset[str]:
        """The data's options that the user did not choose: a checkpoint's, a model's, and our own configs' values."""
        presets = bundled_data_options()

        def is_preset(name: str) -> bool:
            return any(np.array_equal(preset[name], options[name]) for preset in presets if name in preset)

        untyped = (name for name in options if f"data.{name}" not in self.typed)
        return frozenset(name for name in untyped if self._restored or is_preset(name))

    def make_model(self, data: LightningDataModule | None = None) -> LightningModule:
        if self.shards_error:
            raise self.shards_error
        sizes = declared_sizes(data)
        for key in self._sizes:
            if size := sizes[key.rpartition(".")[2]]:
                self.config[key] = int(size)
        if sizes["num_classes"] and "resume" not in self.typed:
            self._size_by_keyword(int(sizes["num_classes"]))
        try:
            made = self.instantiate("model", self.config.model)
        except (TypeError, ValueError) as error:
            unfilled = (key for key in self._sizes if key not in self.config)
            if lacking := next((key for key in unfilled if repr(key.rpartition(".")[2]) in str(error)), None):
                option = lacking.replace(".init_args", "")
                raise DataError(f"This data does not say what the model's --{option} is. Give it.") from None
            raise
        model: LightningModule = made if isinstance(made, LightningModule) else class_at(DEFAULT_CLASSES["model"])(made)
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
        """Instantiate these entries of `--trainer.logger`."""
        spec = self.config.trainer.clone()
        spec.update(Namespace(logger=specs, callbacks=None, profiler=None, plugins=None))
        with needs_extra("loggers"):
            return list(self.instantiate("trainer", spec).logger) if specs else []

    def make_trainer(self, callbacks: Sequence[Any] = (), **overrides: Any) -> Trainer:
        """A Trainer with the `--trainer` options. `callbacks` follow the user's. An override of None is ignored."""
        spec = self.config.trainer.clone()
        spec.logger = False  # see `make_loggers`
        options = vars(self.instantiate("trainer", spec))
        options |= {name: value for name, value in overrides.items() if value is not None}
        own = options["callbacks"] or []
        options["callbacks"] = [*(own if isinstance(own, list) else [own]), *callbacks]
        if options["strategy"] in ("ddp_spawn", "ddp_fork"):  # these would keep the scores in the children
            options["strategy"] = "ddp"
        own_bar = any(isinstance(callback, ProgressBar) for callback in options["callbacks"])
        if options["enable_progress_bar"] is None and not own_bar and not sys.stdout.isatty():
            options["enable_progress_bar"] = False
            options["callbacks"].append(EpochLines())
        # Under SLURM, Lightning loads any hpc_ckpt file that it finds here, by default in the working directory.
        options["default_root_dir"] = options["default_root_dir"] or "runs"
        try:
            trainer = Trainer(**options)
        except (MisconfigurationException, TypeError, ValueError) as error:
            raise DataError(f"The trainer's options cannot work here: {error}") from None
        if number := requeue_signal(trainer):  # Lightning leaves a signal alone that has a handler
            listen(number)
        return trainer

    def _follow_seed(self) -> None:
        """The data's seed is the run's, unless it was given by itself."""
        key = "data.init_args.seed"
        alone = "data.seed" in self.typed or (key in self.given and "seed" not in self.typed)
        if not alone and self.is_subclass("data", Options) and key in self.config:
            self.config[key] = self.config.seed

    def _choose_one_device(self) -> None:
        """Lightning would take every GPU. Several processes need the user's word, or a launcher."""
        trainer = self.config.trainer
        wants_several = trainer.strategy != "auto" or trainer.num_nodes > 1 or is_launched()
        if "trainer.devices" not in self.given and not wants_several:
            trainer.devices = 1

    def _follow_model(self) -> None:
        """A model with pretrained weights sets the options of the data that those need."""
        if not self.is_subclass("model", SetsPreprocessing):
            return
        data = self.init_args("data")
        model = self.init_args("model")
        if "data.size" in self.typed and "size" in model and "size" in data:
            model.size = data.size
        wanted = self.instantiate("model", self.config.model).required_data_options()
        if not all(name in data for name in wanted):  # then the model itself checks what it is given
            return
        for name, value in wanted.items():
            if f"data.{name}" in self.typed and data[name] != value:
                raise DataError(f"The option {name} comes from the model's weights, which need {value}. Leave it out.")
            data[name] = value

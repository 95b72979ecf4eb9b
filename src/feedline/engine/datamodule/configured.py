"""The part of a DataModule that needs no split: its options, and the default ways to find and read samples."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar

from lightning import LightningDataModule

from feedline.engine.cache.user_code import RemembersArguments, UserCode
from feedline.engine.contract import DataHooks
from feedline.engine.core import DecodedDataset, Statistics, Target, Transforms
from feedline.engine.datamodule.decoding import Local, Source
from feedline.engine.options import Options
from feedline.engine.readers.layout import Layout
from feedline.engine.samples import Samples
from feedline.engine.targets.registry import target_class


@dataclass(eq=False)
class ConfiguredData(Options, RemembersArguments, DataHooks, LightningDataModule):
    """Options and default reading. Private attributes have two underscores, so that a subclass's cannot clash."""

    many_rows_in_an_input: ClassVar[bool] = False  # whether one input gives many samples, as a table gives windows
    reads_root: ClassVar[bool] = True  # whether `predict` can point it at other inputs by setting `root`
    predicting = False  # `find_samples` is asked for new inputs, which have no labels

    def __post_init__(self) -> None:
        LightningDataModule.__init__(self)
        self.expand_paths()
        self.check_options()
        if self.collate_fn is None:
            del self.collate_fn  # or the option would hide a subclass's method
        self.__listed: Samples | None = None
        self.__given: dict[str, Any] = {}

    def check_options(self) -> None:
        super().check_options()
        self.require("masks", not self.masks or self.learns("mask"), "null, unless target is mask")

    def learns(self, name: str) -> bool:
        """Whether the option `target` names this built-in target, or a subclass of it."""
        return issubclass(target_class(self.target), target_class(name))

    def given_option(self, name: str) -> Any:
        """An option as the user set it. `mean` and `std` would read as what was fitted, perhaps on another fold."""
        return self.__given.get(name, vars(self)[name])

    def freeze_options(self) -> None:
        """Record the options as given, so that `find_samples` cannot pass off a statistic of all rows as one."""
        self.__given = {field.name: vars(self).get(field.name) for field in fields(self)}

    def lists_own_samples(self) -> bool:
        return self.user_code().has("find_samples")

    def is_given(self, name: str) -> bool:
        return not self.is_restored() and super().is_given(name)

    def used_layout(self) -> bool:
        """Whether the samples came from the default `find_samples`."""
        return self.__listed is not None

    def has_own_sampler(self) -> bool:
        return self.user_code().has("train_sampler")

    def is_restored(self) -> bool:
        """Whether a checkpoint has been loaded."""
        raise NotImplementedError

    def find_samples(self) -> Samples:
        """By default the samples come from `root`, `table` and `pattern`."""
        modality = self.make_modality()
        folder = self.base_folder
        extensions = tuple(self.extensions)

        def is_sample(name: str) -> bool:
            return name.lower().endswith(extensions) or modality.recognises(folder / name)

        own = self.user_code()
        needs_labels = not self.make_target().stored
        mask_files = self.learns("mask") and not own.has("read_target")
        series = modality.reads_series and not (own.has("read") or own.has("read_file"))
        layout = Layout(self, is_sample, modality.inline, needs_labels, mask_files, own.has("read"), series)
        self.__listed = layout.inputs() if self.predicting else layout.labelled()
        return self.__listed

    def read(self, id: str) -> Any:
        """By default a table's cell, or else the file that the id names."""
        listed = self.__listed
        if listed and "inline" in listed:
            return listed.cell("inline", listed.row_of[id])
        if listed and "file" in listed and id in listed.row_of:
            id = listed.cell("file", listed.row_of[id])
        return self.read_file(self.base_folder / id)

    def read_file(self, path: Path) -> Any:
        return self.make_modality().read_whole(path)

    def make_target(self) -> Target:
        return target_class(self.target)()

    def make_transforms(self, statistics: Statistics) -> Transforms:
        module = self.transform_module()
        return Transforms(
            train=module.make_train_transform(statistics),
            val=module.make_eval_transform(statistics),
            test=module.make_eval_transform(statistics),
            device=module.make_device_transform(statistics),
            collate_fn=self.collate_fn and (vars(self).get("collate_fn") or self.user_code().collate_fn),
        )

    def make_source(self) -> Source:
        """The source that lists and decodes the samples."""
        return Local(self)

    def open_inputs(self, path: Path) -> DecodedDataset:
        """Point the module at unlabelled inputs, and decode them for prediction."""
        self.root = path
        self.cache_dir = None
        self.predicting = True
        return Local(self).open_inputs(self.make_modality())

    def user_code(self) -> UserCode:
        """A picklable view of the reading methods, which can tell those that the user has overridden."""
        return UserCode(self, ConfiguredData)

    def reading_module(self) -> "ConfiguredData":
        """The module that reads new inputs. For shards, it is the one that was packed."""
        return self

    def transform_module(self) -> "ConfiguredData":
        """The module that has the transforms and their options. For shards, it is the one that was packed."""
        return self

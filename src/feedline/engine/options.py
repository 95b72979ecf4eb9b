"""The options that every DataModule has, each declared once with its help text."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from pathlib import Path
from typing import Any, Literal, TypeVar, cast, get_args, get_origin

import numpy as np

from feedline.engine.errors import DataError

Value = TypeVar("Value")


@dataclass(eq=False)
class Options:
    root: Path = Path()
    """Class folders; split folders of class folders; a table; or a folder of train.csv, test.csv and so on."""
    _: KW_ONLY
    target: str = "class"
    """What is learnt: class, labels, numbers, mask, steps or own. Or a subclass of one, as module.Class."""
    table: Path | None = None
    """A sheet to join to the files under root: by relative path, else file name, else stem."""
    pattern: str | None = None
    """A regular expression searched in each relative path, with groups named label, group, time or split."""
    include: list[str] | str | None = None
    """Globs of the files that are samples, such as '*.bmp'. One that starts with ! leaves files out."""
    split_folders: dict[str, list[int | str] | int | str] | None = None
    """Other names for split folders, tables, lists of ids or values of split_column: {train: treino, test: [4, 5]}."""
    input_column: list[int | str] | int | str | None = None
    """The column of paths, or the columns of text: path or text by default. Numbers, from 0, mean no header."""
    label_column: list[int | str] | int | str | None = None
    """The column of labels: label by default. Or a list: a column of 0 or 1 for each class, or several numbers."""
    label_separator: str | None = None
    """What separates the labels in a cell. By default a comma, a semicolon or a bar."""
    label_values: dict[Any, Any] | None = None
    """What a label's cell means, such as {-1: 0} or {-1: unknown}. An unknown one counts in no loss or score."""
    decimal: str | None = None
    """The decimal sign of numbers, where 1,234 could be read in two ways."""
    masks: str | None = None
    """The path of an image's mask below root, from {folder}, {stem}, {name} and the groups of pattern."""
    mask_classes: list[Any] | dict[Any, Any] | None = None
    """The names of the masks' values in order, or each by its value or colour: {0: sky, '#ff0000': roof}."""
    mask_ignore: int | list[Any] | str | None = None
    """The value or colour of unlabelled pixels, or a list of them. For colour masks, three numbers are one colour."""
    feature_columns: list[int | str] | None = None
    """Further columns to learn from, as a batch's features. Numbers are standardised, and categories one-hot."""
    category_columns: list[int | str] | None = None
    """Those of feature_columns that hold categories although they are numbers, such as postcodes."""
    fill_values: list[float] | None = None
    """Values that stand for missing ones, in numbers, features and arrays. By default, a stray -9999 or the like."""
    clip_spikes: bool = True
    """Clip numbers that lie far outside those of the training rows, so that one spike does not flatten a feature."""
    group_column: int | str | None = None
    """The column of groups to keep whole, such as patients: group, if there is one."""
    split_column: int | str | None = None
    """The column of a given split: split, if there is one."""
    time_column: int | str | None = None
    """The column of times. Giving one makes the split one by time."""
    time_format: str | None = None
    """How times are written, as for strptime, where they could be read in two ways. Or number."""
    encoding: str = "utf-8"
    """The encoding of tables and text files."""
    similar_classes: Literal["refuse", "merge", "keep"] = "refuse"
    """What to do with class names that differ only in case, spacing or a full stop."""
    conflicts: Literal["refuse", "table", "path"] = "refuse"
    """What is right where a table and a file's folders or name give it different labels or splits."""
    val_fraction: float = 0.15
    """The share of rows for validation, where none are given."""
    test_fraction: float = 0.15
    """The share of rows for the test, where none are given."""
    split_seed: int = 0
    """Draws the split, and nothing else."""
    resplit: bool = False
    """Ignore a given split."""
    fold: tuple[int, int] | None = None
    """Hold out one fold as the test rows, such as [0, 5] for the first of five. Cross-validation sets it."""
    copies: Literal["near", "exact"] = "near"
    """Which rows are kept together as a family: altered copies too, or only exact ones."""
    split_from: Path | None = None
    """An earlier run's folder. Its rows keep their splits, and only new rows are assigned."""
    balance: Literal["none", "sampler", "loss"] = "none"
    """Even out the classes in training, by drawing rare ones more often or by weighting the loss."""
    weight_column: int | str | None = None
    """The column of how often to draw each training row, relative to the others."""
    batch_size: int = 32
    """Rows in a batch, for each process."""
    seed: int = 0
    """Drives order and augmentation, never the split."""
    num_workers: int | Literal["auto"] = "auto"
    """How many workers make batches. With 0, as auto has it for short sequences, the training loop does."""
    worker_type: Literal["auto", "thread", "process"] = "auto"
    """Threads suit the built-in steps, and processes a Python transform."""
    pin_memory: bool | None = None
    """Make batches in pinned memory. By default, when a GPU is in use."""
    prefetch_factor: int = 2
    """Batches that each worker has ready."""
    persistent_workers: bool = True
    """Keep the workers between epochs."""
    drop_last: bool = False
    """Leave out an epoch's last, short training batch. Never touches evaluation."""
    batch_keys: tuple[str, ...] | None = None
    """Make batches tuples of these keys, such as [input, label], rather than dicts."""
    collate_fn: Callable[[list[dict[str, Any]]], Any] | None = None
    """Makes a batch from a list of samples, each a dict of tensors. A subclass may define it as a method."""
    cache_dir: Path | None = Path(".cache/feedline")
    """Where decoded samples are kept between runs. With null, nothing is kept."""

    inherited = frozenset[str]()  # the options whose values came from a checkpoint or from one of Feedline's configs

    @property
    def base_folder(self) -> Path:
        """What ids are relative to."""
        return self.root.parent if self.root.is_file() else self.root

    def is_given(self, name: str) -> bool:
        """Whether the user chose this option's value, which then must take effect."""
        default = self.__dataclass_fields__[name].default
        return name not in self.inherited and bool(np.any(vars(self).get(name, default) != default))

    def lists_own_samples(self) -> bool:
        """Whether a subclass has its own `find_samples`, for which a pattern or a column may have no effect."""
        return False

    def has_own_sampler(self) -> bool:
        """Whether a subclass has a `train_sampler`, which gets all columns of a table."""
        return False

    def expand_paths(self) -> None:
        self.root = Path(self.root).expanduser()
        paths = self.table, self.split_from, self.cache_dir
        self.table, self.split_from, self.cache_dir = (path and Path(path).expanduser() for path in paths)
        if str(self.cache_dir) == "None":  # as typed on a command line, where null is YAML's word for it
            self.cache_dir = None

    def check_options(self) -> None:
        """Refuse options that cannot work. A subclass adds its own."""
        for field in fields(self):
            if get_origin(field.type) is Literal:
                choices = get_args(field.type)
                self.require(field.name, getattr(self, field.name) in choices, f"one of {', '.join(choices)}")
        for name in ("val_fraction", "test_fraction"):
            self.require(name, 0 <= getattr(self, name) < 1, "at least 0 and below 1")
        self.require("val_fraction", self.val_fraction + self.test_fraction < 1, "below 1 - test_fraction")
        for name, least in {"batch_size": 1, "prefetch_factor": 1, "seed": 0, "split_seed": 0}.items():
            self.require(name, getattr(self, name) >= least, f"at least {least}")
        self.require(
            "fold", not self.fold or 0 <= self.fold[0] < self.fold[1] > 1, "a number from 0, then the count of folds"
        )
        self.require("decimal", self.decimal in (None, ".", ","), "a point or a comma")
        self.require("label_column", self.label_column != [], "one column or several")
        features = set(map(str, listed(self.feature_columns)))
        self.require("feature_columns", len(features) == len(listed(self.feature_columns)), "without repeats")
        self.require("category_columns", features >= set(map(str, listed(self.category_columns))), "in feature_columns")
        workers = self.num_workers
        self.require("num_workers", workers == "auto" or (isinstance(workers, int) and workers >= 0), "auto, 0 or more")
        self.require(
            "split_folders", set(self.split_folders or ()) <= {"train", "val", "test"}, "keyed by train, val or test"
        )
        try:
            "".encode(self.encoding)
        except LookupError:
            self.require("encoding", False, "the name of an encoding, such as utf-8, utf-16 or cp1252")

    def require(self, option: str, holds: object, what: str) -> None:
        if not holds:
            raise DataError(f"The option {option} is {getattr(self, option)!r}, but must be {what}.")


def listed(columns: Sequence[int | str] | int | str | None) -> list[int | str]:
    """Normalise an option that takes no column, one or several to a list."""
    if columns is None:
        return []
    return list(columns) if isinstance(columns, list | tuple) else [cast(int | str, columns)]


def pick(cls: type[Value], options: Options, **changes: Any) -> Value:
    """Instantiate a dataclass from the options that have its fields' names, and from `changes`."""
    names = [field.name for field in fields(cls)]  # type: ignore[arg-type]
    return cls(**{name: vars(options).get(name) for name in names if name not in changes} | changes)

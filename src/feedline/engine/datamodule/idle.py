"""Refuse options that the user gave and that would have no effect. These are the cases that all DataModules share."""

import inspect
from collections.abc import Iterator

from feedline.engine.contract import Idle
from feedline.engine.core import FittedSplit
from feedline.engine.datamodule.configured import ConfiguredData
from feedline.engine.errors import DataError
from feedline.engine.readers.names import key, split_names
from feedline.engine.samples import TEST, VAL
from feedline.engine.samples.columns import factorize
from feedline.engine.samples.numbers import STAND_IN
from feedline.engine.samples.screen import FILLED

# The options that the default `find_samples` reads.
LAYOUT_OPTIONS = (
    *("table", "pattern", "include", "masks", "conflicts"),
    *("input_column", "label_column", "group_column", "split_column", "time_column"),
)
PACKED_OPTIONS = (
    *("val_fraction", "test_fraction", "split_seed", "split_folders", "copies", "similar_classes"),
    *("target", "label_separator", "label_values", "mask_classes", "mask_ignore"),
    *("time_format", "encoding", "fill_values", "clip_spikes"),
)
GENERATED = "__init__", "__repr__", "__eq__"  # `dataclass` writes these methods, and they name every field


def refuse_idle_options(fitted: FittedSplit, module: ConfiguredData) -> None:
    for names, why in (*_shared(fitted, module), *module.idle_options(fitted)):
        if given := [name for name in names if module.is_given(name)]:
            raise DataError(f"Leave out the option {given[0]}. It would do nothing, as {why}.")


def _shared(fitted: FittedSplit, module: ConfiguredData) -> Iterator[Idle]:
    samples, statistics, target = fitted.samples, fitted.statistics, fitted.target
    has_numeric_columns = "features" in samples or "weight" in samples
    if fitted.decoded.packed:
        yield Idle((*LAYOUT_OPTIONS, *PACKED_OPTIONS), "that was settled when the shards were packed")
        if not has_numeric_columns:
            yield Idle(("decimal",), "no column is read as numbers")
        return
    used = _attributes_used_by(module)
    if not module.used_layout():
        unread = tuple(name for name in LAYOUT_OPTIONS if name not in used)
        yield Idle(unread, f"{type(module).__name__} lists its samples itself")
        named = split_names(module.split_folders).keys() - split_names(None).keys()
        if named - set(map(key, factorize(samples["split"])[0])) and "split_folders" not in used:
            yield Idle(("split_folders",), "no row's split has such a name")
    if target.name != "mask":
        yield Idle(("mask_classes", "mask_ignore"), "target is not mask")
    if module.user_code().has("read_target") and "masks" not in used:
        yield Idle(("masks",), "read_target gives the masks")
    if target.name != "labels" or isinstance(module.label_column, list | tuple):
        yield Idle(("label_separator",), "no cell is read as a list of labels")
    if target.name in ("mask", "own"):
        yield Idle(("label_values",), f"target is {target.name}")
    if target.name in ("mask", "own", "numbers"):
        yield Idle(("similar_classes",), f"target is {target.name}")
    if target.name == "own" and not target.tags(samples).names:
        yield Idle(("balance",), "the rows have no labels to even out")
    is_windows = "fills" in statistics
    if not (target.name == "numbers" or is_windows or has_numeric_columns or "embedded" in samples):
        yield Idle(("decimal",), "no column is read as numbers")
    if not ("time" in samples or is_windows):
        yield Idle(("time_format",), "the rows have no time")
    if module.fill_values and not (statistics.get("fills") or samples.reasons.keys() & {STAND_IN, FILLED}):
        yield Idle(("fill_values",), "no number has such a value")
    if not (target.name == "numbers" or "features" in samples or fitted.decoded.modality.has_measurements):
        yield Idle(("clip_spikes",), "no numbers are standardised")
    for name, part in (("val_fraction", VAL), ("test_fraction", TEST)):
        is_given_part = part not in fitted.assignment.shares and part in fitted.assignment.split
        if is_given_part and not (module.fold or module.split_from or module.resplit):
            yield Idle((name,), "the data comes with that split. To draw a new one, set resplit to true")


def _attributes_used_by(module: ConfiguredData) -> set[str]:
    """The attribute names in the code of the module's subclasses, which may use an option in a way of their own."""
    members = [
        getattr(member, "fget", member)
        for cls in set(type(module).__mro__) - set(ConfiguredData.__mro__)
        for name, member in vars(cls).items()
        if not (name in GENERATED and "__dataclass_fields__" in vars(cls))
    ]
    codes = [function.__code__ for function in map(inspect.unwrap, members) if inspect.isfunction(function)]
    for code in codes:  # which grows by the comprehensions and inner functions
        codes += [constant for constant in code.co_consts if inspect.iscode(constant)]
    return {name for code in codes for name in code.co_names}

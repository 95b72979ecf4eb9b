"""Find a target by the option `target`, or by what a checkpoint has stored."""

from collections.abc import Sequence

from feedline.engine.core import Statistics, Target
from feedline.engine.errors import DataError, cause
from feedline.engine.saved import own_class_at
from feedline.engine.targets.classes import Classes
from feedline.engine.targets.labels import Labels
from feedline.engine.targets.mask import Masks
from feedline.engine.targets.numbers import Numbers
from feedline.engine.targets.own import Own
from feedline.engine.targets.steps import Steps

BUILT_IN: dict[str, type[Target]] = {target.name: target for target in (Classes, Labels, Numbers, Masks, Steps, Own)}


def target_class(name: str) -> type[Target]:
    """One of ours by its name, or a user's by its path, such as `mine.Grades`."""
    if found := BUILT_IN.get("classes" if name == "class" else name):
        return found
    try:
        own: type[Target] = own_class_at(name, Target)
    except DataError as error:
        ours = "Ours are class, labels, numbers, mask, steps and own"
        raise DataError(f"There is no target {name!r}: {cause(error)} {ours}.") from None
    return own


def stored_name(target: Target) -> str:
    """The name by which `target_class` finds this target again."""
    cls = type(target)
    return target.name if cls in BUILT_IN.values() else f"{cls.__module__}.{cls.__qualname__}"


def restored_target(names: Sequence[str], statistics: Statistics, current: Target) -> Target:
    """The target of a stored run.

    Args:
        current: The DataModule's own. If that is a user's, it stands for the stored one, which may have been renamed.
    """
    fields = dict(statistics.get("target", {}))
    name = fields.pop("name", "class")
    is_users = type(current) not in BUILT_IN.values()
    cls = type(current) if is_users else target_class(name)
    return cls(tuple(names), **fields)

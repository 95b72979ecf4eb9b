"""Ask about class names that may be none: other spellings, placeholders, lists of labels and measurements."""

import re
from collections import Counter
from collections.abc import Collection

from feedline.engine.errors import DataError, some
from feedline.engine.options import Options
from feedline.engine.samples.columns import NUMBER, alike, loose_key, text
from feedline.engine.targets.written import UNKNOWN_LABEL, as_option, split_labels


def refuse_placeholders(
    names: Collection[str], options: Options, marks: Collection[str], for_none: bool = False
) -> None:
    """Ask about a name such as `?`, or a lone -1 beside classes that count from 0, unless an option confirms it.

    Args:
        marks: The names to ask about, in lower case.
        for_none: A mark may also mean that the row has no label, as it may among several labels.
    """
    keys = set(map(loose_key, names))
    confirmed = {loose_key(text(meaning)) for meaning in (options.label_values or {}).values()}
    asked = set(marks) - confirmed - ({"-", "--"} if "+" in keys else set())
    if keys >= {"0", "1", "2"} and "-2" not in keys and "-1" not in confirmed:
        asked.add("-1")
    if options.similar_classes != "keep" and (odd := sorted(name for name in names if loose_key(name) in asked)):
        for_none_advice = f" If it means that no label holds, set it to {as_option(odd, '')}." if for_none else ""
        raise DataError(
            f"{options.root}: the label {odd[0]!r} may be no class. If it marks an unknown one, set label_values to "
            f"{as_option(odd, UNKNOWN_LABEL)}.{for_none_advice} If it is a class, set similar_classes to keep."
        )


def respellings(uses: Counter[str], options: Options) -> dict[str, str]:
    """Handle class names that differ only in case, spacing or the like, as the option `similar_classes` says.

    `uses` counts the rows of each name. "refuse" raises `DataError`, "merge" returns a map from each name to its
    commonest spelling, and "keep" returns an empty map.
    """
    if options.similar_classes == "refuse" and (similar := alike(uses, loose_key)):
        raise DataError(
            f"{options.root}: the classes {some(map(repr, similar), 8)} differ only in letter case, spacing or "
            "the like. Spell each one way, or set similar_classes to merge or keep."
        )
    if options.similar_classes != "merge":
        return {}
    usual = {loose_key(name): name for name in sorted(uses, key=lambda name: (uses[name], name))}
    return {name: usual[loose_key(name)] for name in uses}


def refuse_other_targets(uses: Counter[str], options: Options) -> None:
    """Raise `DataError` if the class names, counted in `uses`, are plainly lists of labels or measurements."""
    advice = "If they are classes, set similar_classes to keep."
    numbers = [name for name in uses if NUMBER.fullmatch(name.replace(",", ".", 1))]
    fractions = [name for name in numbers if not float(name.replace(",", ".")).is_integer()]
    for separator, least in ((None, 2), (" ", 8)):
        lists = {name: split_labels(name, separator) for name in uses}
        seen = Counter(part for parts in lists.values() for part in set(parts))
        alone = {parts[0] for parts in lists.values() if len(parts) == 1}
        # A name such as "Paris, France" has a part that is in no other, and none that stands alone.
        mixed = [
            name
            for name, parts in lists.items()
            if len(parts) > 1 and all(seen[part] > 1 for part in parts) and alone & set(parts)
        ]
        several = [name for name, parts in lists.items() if len(parts) > 1]
        mostly_lists = len(mixed) >= least and 2 * len(mixed) > len(several)
        if mostly_lists or all(re.fullmatch(r"\[.*\]", one) for one in uses):
            fix = "Set target to labels"
            if separator:
                fix += f", and label_separator to {separator!r}"
            if len(fractions) > 20:
                fix += ", or to numbers if they are such"
            example = (mixed or list(uses))[0]
            raise DataError(f"{options.root}: labels such as {example!r} look like lists. {fix}. {advice}")
    scattered = len(numbers) > 50 and 2 * len(numbers) > uses.total()
    if len(numbers) > 0.9 * len(uses) and (len(fractions) > 20 or scattered):
        raise DataError(
            f"{options.root}: the {len(uses):,} labels, such as {some(numbers, 3)}, look like measurements. Set "
            f"target to numbers. {advice}"
        )

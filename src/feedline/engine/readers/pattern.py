"""Take labels, groups, times and splits from the named groups of a regex that is searched in each path."""

import re

from feedline.engine.errors import DataError, some
from feedline.engine.options import Options
from feedline.engine.readers.conflicts import merge_from_paths
from feedline.engine.readers.rows import Rows
from feedline.engine.samples.columns import strings, tidy

ROLES = ("label", "group", "time", "split")


def pattern_roles(options: Options) -> list[str]:
    """Validate `options.pattern`, and return those of `ROLES` that it has as named groups.

    A group with any other name must be one that the `masks` template uses.
    """
    pattern = options.pattern
    if not pattern:
        return []
    try:
        roles = list(re.compile(pattern).groupindex)
    except re.error as error:
        raise DataError(f"The pattern {pattern!r} is not a regular expression: {error}.") from None
    if not roles or any(role not in ROLES and f"{{{role}}}" not in (options.masks or "") for role in roles):
        raise DataError(
            f"The groups of a pattern are named {some(ROLES)}, as in (?P<label>...). "
            f"This one has {some(roles) or 'none'}."
        )
    return [role for role in roles if role in ROLES]


def apply_pattern(rows: Rows, options: Options) -> None:
    """Add a column for each role that the pattern captures, and skip the rows whose path does not match.

    A label or split is checked against the table's. A group or time does not replace one from `options.table`.
    """
    pattern = options.pattern
    if not pattern:
        return
    roles = pattern_roles(options)
    regex = re.compile(tidy(pattern))
    matches = [regex.search(tidy(path)) for path in rows.paths]
    if not any(matches):
        raise DataError(f"The pattern {pattern!r} matches no path. The paths are like {some(rows.paths, 3)}.")
    rows.skip("" if match else "does not match the pattern" for match in matches)
    for role in roles:
        values = [(match and match[role]) or "" for match in matches]
        if role in ("label", "split"):
            merge_from_paths(rows, role, values, "pattern", options)
        elif not (options.table and any(rows.texts(role))):
            rows[role] = strings(values)

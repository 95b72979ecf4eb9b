"""Take labels, groups, times and splits from the named groups of a regex that is searched in each path."""

import re

import pyarrow as pa

from feedline.engine.errors import DataError, some
from feedline.engine.options import Options
from feedline.engine.readers.join import settle, skipping, with_columns
from feedline.engine.samples.columns import cells, is_blank, strings, tidy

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


def apply_pattern(rows: pa.Table, options: Options) -> pa.Table:
    """Add a column for each role that the pattern captures, and skip the rows whose path does not match.

    A label or split is checked against the table's. A group or time does not replace one from `options.table`.
    """
    pattern = options.pattern or ""
    roles = pattern_roles(options)
    if not pattern:
        return rows
    paths = cells(rows["file" if "file" in rows.column_names else "id"])
    search = re.compile(tidy(pattern)).search
    matches = [search(tidy(path)) for path in paths]
    if not any(matches):
        raise DataError(f"The pattern {pattern!r} matches no path. The paths are like {some(paths, 3)}.")
    rows = skipping(rows, ["" if match else "does not match the pattern" for match in matches])
    for role in roles:
        values = [(match[role] or "") if match else "" for match in matches]
        if role in ("label", "split"):
            rows = settle(rows, role, values, "pattern", options)
        elif not options.table or role not in rows.column_names or is_blank(rows[role]).all():
            rows = with_columns(rows, **{role: strings(values)})
    return rows

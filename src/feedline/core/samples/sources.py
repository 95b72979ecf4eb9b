"""From `root` to the table of samples: folders, tables, a pattern, or a sheet joined to files."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from feedline.core.errors import DataError, some
from feedline.core.options import Options
from feedline.core.samples import SPLITS, Samples, cells, number, tidy
from feedline.core.samples.folders import list_files, read_layout, split_names
from feedline.core.samples.join import Columns, join, stack
from feedline.core.samples.screen import alike
from feedline.core.samples.tables import read_table

ROLES = ("label", "group", "time", "split")


@dataclass(frozen=True)
class Source:
    """How one kind of data is found."""

    options: Options
    is_sample: Callable[[Path, str], bool]  # given a folder and a path below it
    inline: bool  # a table holds the samples themselves, not their paths
    labelled: bool  # false for inputs to predict

    def find(self) -> Samples:
        root = self.options.root
        if not root.exists():
            raise DataError(f"{root} does not exist. Set root to a folder or a table of your data.")
        if (
            root.is_file()
            and not self.labelled
            and (root.suffix.lower() not in cells.SUFFIXES or self.is_sample(root.parent, root.name))
        ):
            return Samples([root.name])
        tables = {root: ""} if root.is_file() else self._split_tables()
        columns = self._from_tables(tables) if tables else self._from_folders()
        if self.labelled and self.options.pattern:
            self._apply_pattern(columns)
        if self.labelled and self.options.table:
            columns = join(columns, self._read_sheet(self.options.table, columns), self.options.table)
        reasons, reason = number(np.array(columns.pop("skip"), object))
        samples = Samples(**columns)
        for index, why in enumerate(reasons):
            if why:
                samples.skip(reason == index, why)
        return samples

    def _split_tables(self) -> dict[Path, str]:
        """Tables such as train.csv and test.csv in the root, each with its split."""
        options, names = self.options, split_names(self.options.split_folders)
        if options.table or not (self.labelled or self.inline):
            return {}
        found = sorted(
            (names[key], path)
            for path in options.root.iterdir()
            if (key := tidy(path.stem).casefold()) in names and path.suffix.lower() in cells.SUFFIXES
            # A train.txt is often something else, so it counts only when its columns are given.
            if path.suffix.lower() != ".txt" or options.input_column is not None
        )
        return {path: SPLITS[split] for split, path in found}

    def _read(self, path: Path, default_input: str, required: set[str], expected: tuple[str, ...] = ()) -> Columns:
        given = {role: getattr(self.options, f"{role}_column") for role in ("input", *ROLES)}
        wanted: dict[str, str | int] = {
            "input": default_input,
            "label": "label",
            "group": "group",
            "split": "split",
        }
        wanted |= {role: column for role, column in given.items() if column is not None}
        required = {"input"} | required
        if self.labelled:
            required |= {role for role in ROLES if role != "label" and given[role] is not None}
        else:
            wanted = {"input": wanted["input"]}
        return read_table(path, wanted, [role for role in wanted if role in required], self.options.encoding, expected)

    def _from_tables(self, tables: dict[Path, str]) -> Columns:
        parts = []
        for path, split in tables.items():
            # A test.csv without labels is listed, as an unlabelled test folder is.
            needs_labels = self._labels_wanted() and (split != "test" or len(tables) == 1)
            part = self._read(path, "text" if self.inline else "path", {"label"} if needs_labels else set())
            entries = part.pop("input")
            if self.inline:
                part |= {"id": [f"{path.name}:{n}" for n in range(1, len(entries) + 1)], "inline": entries}
            else:
                part["id"] = [_slashed(entry) for entry in entries]
            part["skip"] = ["" if id else f"no path in {path.name}" for id in part["id"]]
            parts.append(part | ({"split": [split] * len(entries)} if split else {}))
        return stack(parts)

    def _from_folders(self) -> Columns:
        root = self.options.root
        ids = list_files(root)
        wanted = [self.is_sample(root, id) for id in ids]
        if not any(wanted):
            sheets = [id for id in ids if Path(id).suffix.lower() in cells.SUFFIXES]
            hint = f" To use a table, set root to it: {some(sheets)}." if sheets else ""
            raise DataError(f"{root} holds no file that {type(self.options).__name__} reads.{hint}")
        other = ("", "", f"not a kind of file that {type(self.options).__name__} reads")
        if not self.labelled:
            return {"id": ids, "skip": ["" if sample else other[2] for sample in wanted]}
        folders = [id.rpartition("/")[0] if sample else None for id, sample in zip(ids, wanted, strict=True)]
        splits = {} if "split" in self._pattern_roles() else split_names(self.options.split_folders)
        holding = {name for name in folders if name is not None}
        layout = read_layout(root, holding, splits, self._labels_wanted(), bool(self.options.split_folders))
        # Samples would strip the spaces, and merge two folders unasked.
        spaced = alike({label for label, _, _ in layout.values()}, str.strip)
        if spaced and self._labels_wanted() and self.options.similar_classes != "merge":
            raise DataError(
                f"{root}: the class folders {some(map(repr, spaced))} differ only in outer spaces. Rename them, "
                "or set similar_classes to merge."
            )
        places = [other if folder is None else layout[folder] for folder in folders]
        return {
            "id": ids,
            **{name: [place[i] for place in places] for i, name in enumerate(("label", "split", "skip"))},
        }

    def _labels_wanted(self) -> bool:
        """Whether labels must come from the root itself, rather than from the pattern or the sheet."""
        return self.labelled and not self.options.table and "label" not in self._pattern_roles()

    def _pattern_roles(self) -> list[str]:
        if not self.options.pattern:
            return []
        try:
            roles = list(re.compile(self.options.pattern).groupindex)
        except re.error as error:
            raise DataError(f"The pattern {self.options.pattern!r} is not a regular expression: {error}.") from None
        if not roles or set(roles) - set(ROLES):
            raise DataError(
                f"The groups of a pattern are named {some(ROLES)}, as in (?P<label>...). "
                f"This one has {some(roles) or 'none'}."
            )
        return roles

    def _apply_pattern(self, columns: Columns) -> None:
        roles, pattern = self._pattern_roles(), re.compile(tidy(self.options.pattern or ""))
        matches = [pattern.search(tidy(id)) for id in columns["id"]]
        if not any(matches):
            raise DataError(
                f"The pattern {pattern.pattern!r} matches no path. The paths are like {some(columns['id'], 3)}."
            )
        for role in roles:
            columns[role] = [(match[role] or "") if match else "" for match in matches]
        columns["skip"] = [
            reason or ("" if match else "does not match the pattern")
            for reason, match in zip(columns["skip"], matches, strict=True)
        ]

    def _read_sheet(self, table: Path, files: Columns) -> Columns:
        if not table.is_file():
            raise DataError(f"The table {table} does not exist. Its path is not relative to root.")
        in_pattern = "label" in self._pattern_roles()
        required = self.options.label_column is not None or not (in_pattern or any(files.get("label", ())))
        # The folders may give the labels, but not if they could be in a column of the sheet under another name.
        sheet = self._read(table, "path", {"label"} if required else set(), () if in_pattern else ("label",))
        return {"id": [_slashed(entry) for entry in sheet.pop("input")], **sheet}


def _slashed(entry: str) -> str:
    return entry.strip().replace("\\", "/")

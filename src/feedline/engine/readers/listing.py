"""All that lies under a folder: each file, and each folder that gives none."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from pathspec import PathSpec

from feedline.engine.errors import DataError
from feedline.engine.readers.names import key

# What systems and tools leave behind. It alone is passed over unsaid.
_CLUTTER = {
    *("__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "__pycache__", "icon\r", ".ds_store"),
    *(".git", ".gitignore", ".gitattributes", ".gitkeep", ".svn", ".hg", ".dvc", ".ipynb_checkpoints", ".cache"),
    *(".venv", ".idea", ".vscode", ".huggingface", ".directory", ".trashes", ".spotlight-v100", ".fseventsd"),
}
HIDDEN, EMPTY, LOOP = "hidden", "a folder with no files", "a link to a folder above it"


def list_folder(root: Path) -> tuple[list[str], dict[str, str]]:
    """The relative paths of the files, sorted, and of all else with the reason. Links are followed, but no loop."""
    files: list[str] = []
    others: dict[str, str] = {}
    real = root.resolve()
    pending = [("", frozenset(_identity(folder) for folder in (real, *real.parents)))]
    while pending:
        folder, above = pending.pop()
        try:
            with os.scandir(root / folder) as found:
                entries = [one for one in found if one.name.lower() not in _CLUTTER and one.name[:2] != "._"]
            if folder and not entries:
                others[folder] = EMPTY
            for entry in entries:
                is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
                if entry.name[0] == ".":
                    others[folder + entry.name + "/" * is_folder] = HIDDEN
                elif not is_folder:
                    files.append(folder + entry.name)
                elif (identity := _identity(entry.path)) in above:
                    others[f"{folder}{entry.name}/"] = LOOP
                else:
                    pending.append((f"{folder}{entry.name}/", above | {identity}))
        except OSError as error:
            raise DataError(f"{root / folder} cannot be listed: {error.strerror}.") from None
    return sorted(files), dict(sorted(others.items()))


def includer(globs: str | Sequence[str] | None) -> Callable[[str], bool]:
    """Tells the paths that match, as in .gitignore but in any letter case. A glob after ! leaves out."""
    lines = [key(glob).replace("\\", "/") for glob in ([globs] if isinstance(globs, str) else globs or [])]
    if not lines:
        return lambda path: True
    lines = ["*"] * lines[0].startswith("!") + [line.replace("./", "/", line.startswith("./")) for line in lines]
    spec = PathSpec.from_lines("gitignore", lines)
    return lambda path: spec.match_file(key(path))


def _identity(folder: str | Path) -> tuple[int, int]:
    status = os.stat(folder)
    return status.st_dev, status.st_ino

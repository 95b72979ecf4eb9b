"""List the files under a folder recursively, and filter them by the `include` globs."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from pathspec import PathSpec

from feedline.engine.errors import DataError
from feedline.engine.readers.names import key

# What operating systems and tools leave behind. Only these are ignored without being reported.
_CLUTTER = {
    *("__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "__pycache__", "icon\r", ".ds_store"),
    *(".git", ".gitignore", ".gitattributes", ".gitkeep", ".svn", ".hg", ".dvc", ".ipynb_checkpoints", ".cache"),
    *(".venv", ".idea", ".vscode", ".huggingface", ".directory", ".trashes", ".spotlight-v100", ".fseventsd"),
}
HIDDEN, EMPTY, LOOP = "hidden", "a folder with no files", "a link to a folder above it"


def list_folder(root: Path) -> tuple[list[str], dict[str, str]]:
    """Walk a folder. Symlinks are followed, unless they form a loop.

    Returns:
        The sorted relative paths of the files, and a dict from each path that was left out to the reason: `HIDDEN`,
            `EMPTY` or `LOOP`.
    """
    files: list[str] = []
    left_out: dict[str, str] = {}
    real = root.resolve()
    pending = [("", frozenset(_inode(folder) for folder in (real, *real.parents)))]
    while pending:
        folder, ancestors = pending.pop()
        try:
            with os.scandir(root / folder) as found:
                entries = [item for item in found if item.name.lower() not in _CLUTTER and item.name[:2] != "._"]
            if folder and not entries:
                left_out[folder] = EMPTY
            for entry in entries:
                is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
                if entry.name[0] == ".":
                    left_out[folder + entry.name + ("/" if is_folder else "")] = HIDDEN
                elif not is_folder:
                    files.append(folder + entry.name)
                elif (inode := _inode(entry.path)) in ancestors:
                    left_out[f"{folder}{entry.name}/"] = LOOP
                else:
                    pending.append((f"{folder}{entry.name}/", ancestors | {inode}))
        except OSError as error:
            raise DataError(f"{root / folder} cannot be listed: {error.strerror}.") from None
    return sorted(files), dict(sorted(left_out.items()))


def includer(globs: str | Sequence[str] | None) -> Callable[[str], bool]:
    """Build a test for whether a path matches the globs, by .gitignore rules but ignoring case.

    A glob that starts with `!` excludes. With no globs, every path matches.
    """
    if isinstance(globs, str):
        globs = [globs]
    lines = [key(glob).replace("\\", "/") for glob in globs or []]
    if not lines:
        return lambda path: True
    if lines[0].startswith("!"):  # an exclusion needs something to exclude from
        lines = ["*", *lines]
    lines = [line[1:] if line.startswith("./") else line for line in lines]  # .gitignore anchors with a slash
    spec = PathSpec.from_lines("gitignore", lines)
    return lambda path: spec.match_file(key(path))


def _inode(folder: str | Path) -> tuple[int, int]:
    status = os.stat(folder)
    return status.st_dev, status.st_ino

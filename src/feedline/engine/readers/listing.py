"""List the files under a folder recursively, and filter them by the `include` globs."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from pathspec import PathSpec

from feedline.engine.errors import DataError
from feedline.engine.options import listed
from feedline.engine.readers.names import key

# What operating systems and tools leave behind. Only these are ignored without being reported.
_CLUTTER = {
    *("__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "__pycache__", "icon\r", ".ds_store"),
    *(".git", ".gitignore", ".gitattributes", ".gitkeep", ".svn", ".hg", ".dvc", ".ipynb_checkpoints", ".cache"),
    *(".venv", ".idea", ".vscode", ".huggingface", ".directory", ".trashes", ".spotlight-v100", ".fseventsd"),
}


def list_folder(root: Path) -> tuple[list[str], dict[str, str]]:
    """Walk a folder. Symlinks are followed, unless they form a loop.

    Returns:
        The sorted relative paths of the files, and a dict from each path that was left out to the reason.
    """
    files: list[str] = []
    left_out: dict[str, str] = {}
    real = root.resolve()
    pending = [("", set(map(_inode, [real, *real.parents])))]
    while pending:
        folder, ancestors = pending.pop()
        try:
            with os.scandir(root / folder) as found:
                entries = [item for item in found if item.name.lower() not in _CLUTTER and item.name[:2] != "._"]
            if folder and not entries:
                left_out[folder] = "a folder with no files"
            for entry in entries:
                is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
                path = folder + entry.name + ("/" if is_folder else "")
                if entry.name[0] == ".":
                    left_out[path] = "hidden"
                elif not is_folder:
                    files.append(path)
                elif (inode := _inode(entry.path)) in ancestors:
                    left_out[path] = "a link to a folder above it"
                else:
                    pending.append((path, ancestors | {inode}))
        except OSError as error:
            raise DataError(f"{root / folder} cannot be listed: {error.strerror}.") from None
    return sorted(files), dict(sorted(left_out.items()))


def includer(globs: list[str] | str | None) -> Callable[[str], bool]:
    """Build a test for whether a path matches the globs, by .gitignore rules but ignoring case.

    A glob that starts with `!` excludes. With no globs, every path matches.
    """
    # .gitignore anchors a glob with a slash, where a shell would have ./
    lines = [re.sub(r"^\./", "/", key(str(glob)).replace("\\", "/")) for glob in listed(globs)]
    if not lines:
        return lambda path: True
    if lines[0].startswith("!"):  # an exclusion needs something to exclude from
        lines = ["*", *lines]
    spec = PathSpec.from_lines("gitignore", lines)
    return lambda path: spec.match_file(key(path))


def _inode(folder: str | Path) -> tuple[int, int]:
    status = os.stat(folder)
    return status.st_dev, status.st_ino

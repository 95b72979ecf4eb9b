"""The source files that a user's code depends on, for the cache key."""

import ast
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType

from feedline.engine.digests import digest_file

PACKAGE = Path(__file__).resolve().parents[2]
# The modalities key the cache on the parts of these that they use.
LIBRARY_PATHS = (
    Path(sysconfig.get_path("stdlib")).resolve(),
    PACKAGE / "engine",
    PACKAGE / "extras",
    PACKAGE / "__init__.py",
)


def digest_imported_files(modules: Iterable[str]) -> dict[str, int]:
    """Hash these loaded modules, and the user's own that they import, however indirectly or lazily.

    A file that only the model imports is not among them, so editing the model decodes nothing again.
    """
    digests: dict[str, int] = {}
    pending = list(modules)
    while pending:
        name = pending.pop()
        module = sys.modules.get(name)
        if module and name not in digests and (path := _users_file(module)):
            digests[name] = digest_file(path)
            pending += _imported_names(module, path)
    return dict(sorted(digests.items()))


def _users_file(module: ModuleType) -> Path | None:
    path = Path(vars(module).get("__file__") or "").resolve()
    if path.suffix != ".py" or not path.is_file():
        return None
    is_installed = "site-packages" in path.parts or "dist-packages" in path.parts
    return None if is_installed or any(map(path.is_relative_to, LIBRARY_PATHS)) else path


def _imported_names(module: ModuleType, path: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = resolve_name("." * node.level + (node.module or ""), module.__package__)
            yield parent
            yield from (f"{parent}.{alias.name}" for alias in node.names)

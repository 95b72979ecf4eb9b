"""Put some functions into one program, with the source of all that they need of ours, so that none is kept twice."""

import ast
import inspect
import symtable
import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

PACKAGE = __name__.partition(".")[0]


class Bundle:
    """It copies top-level statements. A name that is imported from another of our modules is followed there."""

    def __init__(self, *functions: Callable[..., Any]) -> None:
        self._imports: dict[str, set[str]] = {}  # for the start of each line, the names that end it
        self._statements: list[str] = []  # each after those that it needs
        self.libraries: set[str] = set()  # that are not Python's own
        self._done: set[tuple[str, int]] = set()
        for function in functions:
            self._take(function.__module__, function.__name__)

    @property
    def source(self) -> str:
        lines = sorted(self._imports.items(), key=lambda line: (bool(line[1]), line[0]))
        text = "".join(" ".join([start, ", ".join(sorted(names))]).strip() + "\n" for start, names in lines)
        for before, statement in zip(["", *self._statements], self._statements, strict=False):
            text += "\n\n" * (not before or "\n" in before + statement) + statement + "\n"
        return text

    def _take(self, module: str, name: str) -> None:
        source = inspect.getsource(import_module(module))
        for node in ast.parse(source).body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                self._import(node, name)
            elif _gives(node, name) and (module, node.lineno) not in self._done:
                self._done.add((module, node.lineno))
                first = min(one.lineno for one in (node, *getattr(node, "decorator_list", ())))
                text = "\n".join(source.splitlines()[first - 1 : node.end_lineno])
                for needed in sorted(set(_globals(symtable.symtable(text, module, "exec")))):
                    self._take(module, needed)
                self._statements.append(text)

    def _import(self, node: ast.Import | ast.ImportFrom, name: str) -> None:
        for alias in (alias for alias in node.names if (alias.asname or alias.name) == name):
            home = getattr(node, "module", alias.name)
            if (library := home.partition(".")[0]) == PACKAGE:
                self._take(home, alias.name)
            else:
                self.libraries |= {library} - sys.stdlib_module_names
                if isinstance(node, ast.Import):
                    self._imports[f"import {ast.unparse(alias)}"] = set()
                else:
                    self._imports.setdefault(f"from {home} import", set()).add(ast.unparse(alias))


def _gives(node: ast.stmt, name: str) -> bool:
    """Whether a statement defines this name. One that defines none sets a library up, and always goes along."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return node.name == name
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Call)
    stored = {one.id for one in ast.walk(node) if isinstance(one, ast.Name) and isinstance(one.ctx, ast.Store)}
    return name in stored or not stored


def _globals(scope: symtable.SymbolTable) -> Iterator[str]:
    yield from (symbol.get_name() for symbol in scope.get_symbols() if symbol.is_global() and symbol.is_referenced())
    for inner in scope.get_children():
        yield from _globals(inner)

"""Copy functions, and all the Feedline code that they need, into a stand-alone program, so none is written twice."""

import ast
import inspect
import symtable
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

PACKAGE = __name__.partition(".")[0]


class Bundle:
    """Collects the source of some functions and of the top-level statements that they depend on.

    A name imported from another Feedline module is followed there, and other imports are kept as imports. All of it
    lands in one namespace, so top-level names must be unique across the modules that are copied from.
    """

    def __init__(self, *functions: Callable[..., Any]) -> None:
        self.libraries: set[str] = set()  # the third-party packages that are imported
        self._imports: set[str] = set()
        self._statements: list[str] = []  # each after those that it needs
        self._done: set[tuple[str, int]] = set()
        for function in functions:
            self._add_definition(function.__module__, function.__name__)

    @property
    def source(self) -> str:
        """The program's text: the imports, then the statements."""
        return "\n\n\n".join(["\n".join(sorted(self._imports)), *self._statements])

    def _add_definition(self, module: str, name: str) -> None:
        """Add the statements that define `name` in `module`, after all that they refer to."""
        source = inspect.getsource(import_module(module))
        for node in ast.parse(source).body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                self._add_import(node, name)
            elif _defines(node, name) and (module, node.lineno) not in self._done:
                self._done.add((module, node.lineno))
                first = min(one.lineno for one in (node, *getattr(node, "decorator_list", ())))
                text = "\n".join(source.splitlines()[first - 1 : node.end_lineno])
                for needed in sorted(_globals(symtable.symtable(text, module, "exec"))):
                    self._add_definition(module, needed)
                self._statements.append(text)

    def _add_import(self, node: ast.Import | ast.ImportFrom, name: str) -> None:
        """If this import binds `name`, follow it into a Feedline module, or else record it for the program."""
        node.names = [alias for alias in node.names if (alias.asname or alias.name) == name]
        for alias in node.names:
            origin = getattr(node, "module", alias.name)
            library = origin.partition(".")[0]
            if library == PACKAGE:
                self._add_definition(origin, alias.name)
            else:
                self.libraries |= {library} - sys.stdlib_module_names
                self._imports.add(ast.unparse(node))


def _defines(node: ast.stmt, name: str) -> bool:
    """Whether a statement defines `name`. One that defines nothing sets up a library, and is always copied."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return node.name == name
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Call)
    stored = {one.id for one in ast.walk(node) if isinstance(one, ast.Name) and isinstance(one.ctx, ast.Store)}
    return name in stored or not stored


def _globals(scope: symtable.SymbolTable) -> set[str]:
    """The global names that a scope, or any scope within it, refers to."""
    own = {symbol.get_name() for symbol in scope.get_symbols() if symbol.is_global() and symbol.is_referenced()}
    return own.union(*map(_globals, scope.get_children()))

"""The shape that docs/architecture.md describes."""

import ast
from graphlib import TopologicalSorter

from makers import PROJECT

import feedline

SOURCE = PROJECT / "src" / feedline.__name__


def imports():
    """For each module, those of ours that it imports, be it inside a function or only for its types."""
    files = {".".join(path.relative_to(SOURCE).with_suffix("").parts): path for path in SOURCE.rglob("*.py")}
    files = {name.removesuffix(".__init__"): path for name, path in files.items() if name != "__init__"}
    graph = {}
    for name, path in files.items():
        lines = [node for node in ast.walk(ast.parse(path.read_text("utf-8"))) if isinstance(node, ast.ImportFrom)]
        named = [(line.module.partition(".")[2], alias.name) for line in lines for alias in line.names]
        graph[name] = {f"{home}.{one}" if f"{home}.{one}" in files else home for home, one in named} & files.keys()
    return graph


def package_of(module):
    """The engine and the extras count by their subpackages."""
    parts = module.split(".")
    return ".".join(parts[:2]) if parts[0] in ("engine", "extras") else parts[0]


def test_no_import_goes_in_a_circle_among_modules_or_among_packages():
    modules, packages = imports(), {}
    for name, needed in modules.items():
        packages.setdefault(package_of(name), set()).update(set(map(package_of, needed)) - {package_of(name)})
    assert "engine.cache" in packages["engine.core"]
    for graph in (modules, packages):
        TopologicalSorter(graph).prepare()  # raises, and names the circle


def test_the_engine_imports_nothing_of_the_owners_layer():
    for name, needed in imports().items():
        owners = {one for one in needed if one.partition(".")[0] in ("data", "models", "train")}
        if name.startswith("engine"):
            assert owners == ({"train"} if name == "engine.commands.crossval" else set()), name

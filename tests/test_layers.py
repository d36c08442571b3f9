"""Holds the package to its architecture. Imports inside functions count too."""

import ast
import sys
from importlib.util import resolve_name
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "autoptx"

# A layer may import those after it.
LAYERS = [
    "__main__",
    "cli",
    "commands",
    "integrations",
    "__init__",
    "api",
    "report",
    "search",
    "gpu",
    "header",
    "templates",
    "plan",
    "cache",
    "options",
    "matrix",
    "kernel",
    "problem",
    "target",
    "dtypes",
    "config",
    "integers",
    "text",
    "errors",
    "version",
    "cache.reader",
]

ONLY_USERS = {
    "rich": {"report"},
    "cuda": {"gpu"},
    "sqlalchemy": {"cache"},
    "click": {"cli", "commands"},
    "distributed": {"search"},
    "pyfr": {"integrations"},
}


def layer_of(name):
    """The layer of a module, or of anything inside one, from its full dotted name."""
    parts = name.split(".")[1:]
    return "cache.reader" if parts[:2] == ["cache", "reader"] else [*parts, "__init__"][0]


def imports():
    """Each (importing module, imported name) in the package."""
    for path in sorted(PACKAGE.rglob("*.py")):
        module = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((module, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                source = "." * node.level + (node.module or "")
                source = resolve_name(source, module.rpartition(".")[0])
                yield from ((module, f"{source}.{alias.name}") for alias in node.names)


IMPORTS = [(module, name, name.partition(".")[0]) for module, name in imports()]


def test_every_module_has_a_layer():
    modules = {path.relative_to(PACKAGE).parts[0] for path in PACKAGE.rglob("*.py")}
    assert {name.removesuffix(".py") for name in modules} == set(LAYERS) - {"cache.reader"}


def test_imports_point_down():
    assert not [
        (module, name)
        for module, name, library in IMPORTS
        if library == "autoptx" and LAYERS.index(layer_of(name)) < LAYERS.index(layer_of(module))
    ]


def test_each_library_stays_in_its_layer():
    users = {library: set() for library in ONLY_USERS}
    for module, _, library in IMPORTS:
        if library in users:
            users[library].add(layer_of(module))
    assert users == ONLY_USERS


def test_reader_needs_only_the_standard_library():
    libraries = {library for module, _, library in IMPORTS if module == "autoptx.cache.reader"}
    assert "sqlite3" in libraries and libraries <= sys.stdlib_module_names

"""Joins the modules of `autoptx.lookup` into the one file that solvers copy.

The wheel's build runs this too, where nothing is installed, so it needs only the standard library.
"""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

_FOLDER = Path(__file__).parents[1] / "lookup"
_PREFIX = "autoptx.lookup."


def reader_source() -> str:
    """The package's docstring, all its imports, and then each module after those that it uses."""
    imported: dict[str, set[str]] = defaultdict(set)
    bodies: dict[str, str] = {}
    order: TopologicalSorter[str] = TopologicalSorter()
    for path in sorted(_FOLDER.glob("[a-z]*.py")):
        name, text = _PREFIX + path.stem, path.read_text(encoding="utf-8")
        module = ast.parse(text)
        imports = [node for node in module.body if isinstance(node, ast.Import | ast.ImportFrom)]
        order.add(name)
        for node in imports:
            source = getattr(node, "module", "")
            if source.startswith(_PREFIX):
                order.add(name, source)
            else:
                imported[source].update(map(ast.unparse, node.names))
        code = "\n".join(text.splitlines()[(imports or module.body[:1])[-1].end_lineno :])
        bodies[name] = f"# {path.name}: {ast.get_docstring(module)}\n\n{code.strip()}"
    head = [(_FOLDER / "__init__.py").read_text(encoding="utf-8")]
    plain = sorted(imported.pop(""))
    # Sorting puts `__future__` first, where Python requires it.
    for source, names in sorted(imported.items()):
        head.append(f"from {source} import {', '.join(sorted(names))}")
    head += (f"import {name}" for name in plain)
    return "\n\n\n".join(["\n".join(head), *(bodies[name] for name in order.static_order())]) + "\n"

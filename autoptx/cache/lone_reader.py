"""Joins the modules of `autoptx.lookup` into the one file that solvers copy.

The wheel's build runs this too, where nothing is installed, so it needs only the standard library.
"""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

_FOLDER = Path(__file__).parents[1] / "lookup"
_PREFIX = "autoptx.lookup."


def reader_source() -> str:
    """The package's docstring, all its imports, and then each module after those that it uses."""
    imports: set[str] = set()
    bodies: dict[str, str] = {}
    order: TopologicalSorter[str] = TopologicalSorter()
    for path in sorted(_FOLDER.glob("[a-z]*.py")):
        text = path.read_text(encoding="utf-8")
        module, used = ast.parse(text), []
        start = module.body[0].end_lineno  # of the code, below the docstring and the imports
        for node in module.body:
            if isinstance(node, ast.ImportFrom) and str(node.module).startswith(_PREFIX):
                used.append(str(node.module).removeprefix(_PREFIX))
            elif isinstance(node, ast.Import | ast.ImportFrom):
                imports.add(ast.unparse(node))
            else:
                continue
            start = node.end_lineno
        code = "\n".join(text.splitlines()[start:]).strip()
        bodies[path.stem] = f"# {path.name}: {ast.get_docstring(module)}\n\n{code}"
        order.add(path.stem, *used)
    # Sorting puts `from __future__` first, where Python requires it.
    head = (_FOLDER / "__init__.py").read_text(encoding="utf-8") + "\n" + "\n".join(sorted(imports))
    return "\n\n\n".join([head, *(bodies[name] for name in order.static_order())]) + "\n"

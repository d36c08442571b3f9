"""Sees a function as one product, with all the rest of its work in that product's epilogue."""

from weakref import WeakKeyDictionary

from autoptx.problem.function import Array, Function, Step
from autoptx.problem.graph import Node, apply, named
from autoptx.problem.operands import Operand
from autoptx.problem.pointwise_work import PointwiseWork, View
from autoptx.problem.product import Layout, Problem

# Each side array takes registers for all of a lane's sums in a row, and code for each of them.
_MOST_SIDE_ARRAYS = 12

_products: WeakKeyDictionary[Function, Problem] = WeakKeyDictionary()


def why_no_epilogue(function: Function) -> str:
    """Empty if `product_of` takes the function."""
    if function.has_indices:
        return "an epilogue neither gathers nor scatters"
    if any(array.run > 1 for array in function.arguments + function.results):
        return "an epilogue takes no array whose columns lie in runs"
    if len(function.products) != 1:
        return f"it has {len(function.products)} products, and an epilogue follows one"
    (product,) = function.products
    operand, *others = product.operands
    if others or operand.kind != "argument":
        return "its product is not that of one matrix and an argument"
    if any(result.rows != product.rows for result in function.results):
        return "a result does not have the rows of its product"
    if operand.value[0] in (argument for _, argument in function.overwrites):
        return "a result overwrites the operand of its product"
    if len(_side_arguments(function)) + len(_results(function)) - 1 > _MOST_SIDE_ARRAYS:
        return f"it has over {_MOST_SIDE_ARRAYS} arrays besides those of its product"
    if not _choices_of_c(function):
        return "no result has the layout of its product's operand"
    return ""


def product_of(function: Function) -> Problem:
    """The same object each time, since the algorithms remember what they know of a problem."""
    if function not in _products:
        _products[function] = _make_product(function)
    return _products[function]


def _make_product(function: Function) -> Problem:
    (product,), loads = function.products, _side_arguments(function)
    by_row = [node for node in function.nodes if node.kind == "row_values"]
    renamed = {product: named("sum")}
    renamed |= {node: named(f"load{index}") for index, node in enumerate(loads)}
    renamed |= {node: named(f"row{index}") for index, node in enumerate(by_row)}
    for node in function.nodes:
        if node not in renamed:
            operands = (renamed[operand] for operand in node.operands)
            renamed[node] = apply(node.kind, *operands) if node.operands else node

    outputs, (layout, c) = _results(function), _choices_of_c(function)[0]
    stores = [view for view in outputs if view != c]
    work = PointwiseWork(
        outputs=tuple(renamed[outputs[view]] for view in (*stores, c)),
        b=_argument(function, product.operands[0]),
        c=c,
        loads=tuple(_argument(function, node) for node in loads),
        stores=tuple(stores),
        row_values=tuple(node.value for node in by_row),
        signature=function.signature,
    )
    return Problem(product.matrices[0], function.dtype, layout=layout, pointwise=work)


def _side_arguments(function: Function) -> list[Node]:
    """Those that pointwise work reads, of which the product's operand may be one."""
    used = {each for node in function.nodes if node.kind != "product" for each in node.operands}
    used.update(*function.outputs)
    return [node for node in function.nodes if node.kind == "argument" and node in used]


def _choices_of_c(function: Function) -> list[tuple[Layout, View]]:
    b = _argument(function, function.products[0].operands[0])
    layouts: tuple[Layout, ...] = ("row", "col")
    return [(x, c) for x in layouts for c in _results(function) if b.suits(x) and c.suits(x)]


def _results(function: Function) -> dict[View, Node]:
    results = zip(function.signature.c, function.results, function.outputs, strict=True)
    return {
        _view(operand, array, component): node
        for operand, array, nodes in results
        for component, node in enumerate(nodes)
    }


def _argument(function: Function, node: Node) -> View:
    index, component = node.value
    return _view(function.signature.b[index], function.arguments[index], component)


def _view(operand: Operand, array: Array, component: int) -> View:
    *_, down, across = array.steps
    return View(operand, array.place(component), down if array.rows > 1 else Step(), across)

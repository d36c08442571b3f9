"""Reads the body of a pointwise kernel, which is C, by running it on nodes in place of numbers.

It takes code with no branch or loop whose variables are all floating. The rest is `Unreadable`.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any, Protocol

import numpy as np
from pycparser import CParser
from pycparser import c_ast as c
from pycparser.c_parser import ParseError

from autoptx.problem.graph import OPERATORS, Node, as_node

Index = tuple[int, ...]
Value = Node | int  # C's whole numbers stay apart, as they index arrays and divide differently
Operate = Callable[..., Node]  # from a kind of node, and its operands

REAL = "fpdtype_t"

_ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "/": "div"}
_FUNCTIONS = {"fabs": "abs", "fmin": "min", "fmax": "max"} | {
    name: name for name in ("sqrt", "exp", "log", "tanh", "erf", "pow", "min", "max")
}
_STATEMENTS = {"If": "a branch", "For": "a loop", "While": "a loop", "TernaryOp": "a branch"}
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)


class Unreadable(Exception):
    """Its text says why, as a clause about the kernel: "has a loop"."""


class Variable(Protocol):
    @property
    def shape(self) -> Index: ...

    def read(self, index: Index) -> Node: ...

    def write(self, index: Index, value: Node) -> None: ...


class Local:
    """A variable that holds what was last written to it."""

    def __init__(self, shape: Index, values: Mapping[Index, Node] | None = None) -> None:
        self.shape, self._values = shape, dict(values or {})

    def read(self, index: Index) -> Node:
        if index not in self._values:
            raise Unreadable("reads a variable before it is set")
        return self._values[index]

    def write(self, index: Index, value: Node) -> None:
        self._values[index] = value


def run_body(body: str, arguments: Mapping[str, Variable], operate: Operate) -> None:
    """Read and write the arguments as the body does."""
    try:
        _Reader(arguments, operate).run(_parse(body))
    except RecursionError:
        raise Unreadable("is nested too deeply") from None


@cache
def _parse(body: str) -> Any:
    types = "".join(f"typedef int {name};" for name in (REAL, "ixdtype_t", "uint32_t", "int64_t"))
    try:
        unit = CParser().parse(f"{types} void kernel(void) {{ {_COMMENT.sub(' ', body)} }}")
    except ParseError:
        raise Unreadable("is not plain C") from None
    return unit.ext[-1].body


class _Reader:
    def __init__(self, arguments: Mapping[str, Variable], operate: Operate) -> None:
        self._scopes, self._operate = [dict(arguments)], operate

    def run(self, statement: Any) -> None:
        match statement:
            case c.Compound():
                self._scopes.append({})
                for each in statement.block_items or ():
                    self.run(each)
                self._scopes.pop()
            case c.Decl():
                self._declare(statement)
            case c.Assignment():
                variable, index = self._entry(statement.lvalue)
                value = self._value(statement.rvalue)
                if statement.op != "=":
                    value = self._binary(statement.op[:-1], variable.read(index), value)
                variable.write(index, as_node(value))
            case c.Cast(expr=c.ID()) | c.EmptyStatement():  # the first only silences a warning
                pass
            case _:
                raise _unknown(statement)

    def _declare(self, declaration: Any) -> None:
        kind, sides = declaration.type, []
        while isinstance(kind, c.ArrayDecl):
            sides.append(self._whole(kind.dim) if kind.dim else None)
            kind = kind.type
        if not _is_real(kind) or declaration.storage:
            raise Unreadable("has a variable that is not a plain floating one")
        shape = tuple(len(_items(declaration.init)) if side is None else side for side in sides)
        # As in C, the name hides an outer one even in its own initial value.
        variable = self._scopes[-1][declaration.name] = Local(shape)
        if declaration.init:
            for index, value in self._initial(declaration.init, shape):
                variable.write(index, value)

    def _initial(self, given: Any, shape: Index) -> Iterator[tuple[Index, Node]]:
        """What a list leaves out is zero."""
        if given is None or not shape:
            value = as_node(0 if given is None else self._value(given))
            yield from ((index, value) for index in np.ndindex(shape))
            return
        items = _items(given)
        if len(items) > shape[0]:
            raise Unreadable("gives an array too many values")
        for first, item in enumerate(items + [None] * (shape[0] - len(items))):
            yield from (((first, *rest), x) for rest, x in self._initial(item, shape[1:]))

    def _entry(self, expression: Any) -> tuple[Variable, Index]:
        index: Index = ()
        while isinstance(expression, c.ArrayRef):
            index, expression = (self._whole(expression.subscript), *index), expression.name
        if not isinstance(expression, c.ID):
            raise _unknown(expression)
        name = expression.name
        variable = next((scope[name] for scope in self._scopes[::-1] if name in scope), None)
        if variable is None:
            raise Unreadable(f"uses {name}, which it does not declare")
        if len(index) != len(variable.shape) or not all(
            0 <= at < side for at, side in zip(index, variable.shape, strict=True)
        ):
            raise Unreadable(f"indexes {name} outside its shape")
        return variable, index

    def _whole(self, expression: Any) -> int:
        if not isinstance(value := self._value(expression), int):
            raise Unreadable("has an index that is not constant")
        return value

    def _value(self, expression: Any) -> Value:
        match expression:
            case c.Constant(type="int", value=text) if re.fullmatch(r"0|[1-9]\d*", text):
                return int(text)
            case c.Constant(type="double", value=text) if "x" not in text.lower():
                return as_node(float(text))
            case c.ID() | c.ArrayRef():
                variable, index = self._entry(expression)
                return variable.read(index)
            case c.BinaryOp(op=sign, left=left, right=right):
                return self._binary(sign, self._value(left), self._value(right))
            case c.UnaryOp(op="+"):
                return self._value(expression.expr)
            case c.UnaryOp(op="-"):
                value = self._value(expression.expr)
                return -value if isinstance(value, int) else self._operate("neg", value)
            case c.Cast() if _is_real(expression.to_type.type):
                return as_node(self._value(expression.expr))
            case c.FuncCall(name=c.ID(name=name)):
                return self._call(name, expression.args.exprs if expression.args else [])
        raise _unknown(expression)

    def _binary(self, sign: str, x: Value, y: Value) -> Value:
        if sign not in _ARITHMETIC:
            raise Unreadable(f"uses the operator {sign}")
        if not (isinstance(x, int) and isinstance(y, int)):
            return self._operate(_ARITHMETIC[sign], as_node(x), as_node(y))
        if sign == "/" and not y:
            raise Unreadable("divides a whole number by zero")
        return int(OPERATORS[_ARITHMETIC[sign]].function(x, y))  # which truncates, as C does

    def _call(self, name: str, expressions: list[Any]) -> Node:
        if name not in _FUNCTIONS or OPERATORS[_FUNCTIONS[name]].arity != len(expressions):
            raise Unreadable(f"calls {name}")
        values = list(map(self._value, expressions))
        if name in ("min", "max") and all(isinstance(value, int) for value in values):
            raise Unreadable(f"calls {name} on whole numbers")
        operands = list(map(as_node, values))
        exponent = operands[-1]
        if name == "pow" and not (exponent.kind == "constant" and np.isfinite(exponent.value)):
            raise Unreadable("has an exponent that is not constant")
        return self._operate(_FUNCTIONS[name], *operands)


def _is_real(kind: Any) -> bool:
    return isinstance(kind, c.TypeDecl) and getattr(kind.type, "names", None) == [REAL]


def _items(given: Any) -> list[Any]:
    if not isinstance(given, c.InitList):
        raise Unreadable("sets an array without a pair of braces for each axis")
    return list(given.exprs)


def _unknown(syntax: Any) -> Unreadable:
    return Unreadable("has " + _STATEMENTS.get(type(syntax).__name__, "more than arithmetic"))

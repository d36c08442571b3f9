"""Notices when a name that a function reads has been bound to something else."""

import dis
import inspect
import operator
import sys
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from numbers import Number
from types import CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from autoptx.tracing.errors import ARRAY_LIBRARIES, is_library

_MOST_ITEMS = 1024  # a longer container is taken as a constant, as an array is
# Methods that code calls without naming them
_IMPLICIT = "call", "getattr", "getitem", "iter", "array", "matmul", "rmatmul", "mul", "rmul"
_READS_ANY_ATTRIBUTE = {"getattr", "vars", "attrgetter", "__dict__"}
_PLAIN = Number, str, bytes, np.generic, type(None)
_CONTENTS = "len", "numbers"

Key = tuple[int, Hashable]  # the id of what holds a value, and its name there


class Bindings:
    """The globals, closed-over variables, attributes and items that `function` can reach, by the
    names in its code and in the code that it can call. `objects` are some of its arguments, which
    this does not keep alive."""

    _watched: tuple[list[Callable[[], Any]], list[Any]]  # what gives each value, and what it gave

    def __init__(self, function: Any, objects: Sequence[Any]) -> None:
        self._bookkeeping: set[Key] = set()
        self._note(function, objects)

    def are_current(self) -> bool:
        getters, values = self._watched
        try:
            if all(map(operator.is_, map(operator.call, getters), values)):
                return True
            present = [getter() for getter in getters]
        except (AttributeError, LookupError, ReferenceError, ValueError):
            return False
        if are_equal := all(map(_is_same, present, values)):
            self._watched = getters, present
        return are_equal

    def accept_changes(self, function: Any, objects: Sequence[Any]) -> None:
        """Call after a trace. A count or a log that the function itself keeps is not watched."""
        for key, getter, value in zip(self._keys, *self._watched, strict=True):
            with suppress(AttributeError, LookupError, ValueError):
                if isinstance(value, int) and not _is_same(getter(), value):
                    self._bookkeeping.add(key)
        self._note(function, objects)

    def _note(self, function: Any, objects: Sequence[Any]) -> None:
        reads = _Walk(objects, self._bookkeeping).reads([function, *objects])
        self._keys = list(reads)
        self._watched = [each for each, _ in reads.values()], [each for _, each in reads.values()]


def _is_same(one: Any, other: Any) -> bool:
    return one is other or (type(one) is type(other) and isinstance(one, _PLAIN) and one == other)


class _Walk:
    def __init__(self, weakly_held: Sequence[Any], ignored: set[Key]) -> None:
        self._weakly_held, self._ignored = set(map(id, weakly_held)), ignored
        self._reads: dict[Key, tuple[Callable[[], Any], Any]] = {}
        self._names = {f"__{name}__" for name in _IMPLICIT}
        self._pending: list[Any] = []
        self._holders: list[tuple[Any, set[str]]] = []  # each with the names that it was asked for

    def reads(self, roots: Sequence[Any]) -> dict[Key, tuple[Callable[[], Any], Any]]:
        """A function that gives each value, and the value that it gives now."""
        seen: dict[int, Any] = {}
        self._pending += roots
        while self._pending:
            while self._pending:
                if id(value := self._pending.pop()) not in seen:
                    seen[id(value)] = value
                    self._visit(value)
            for holder, asked in self._holders:
                names = set(self._names)
                if names & _READS_ANY_ATTRIBUTE and not isinstance(holder, ModuleType):
                    names.update(getattr(holder, "__dict__", ()))
                for name in sorted(names - asked):
                    self._read_attribute(holder, name)
                asked |= names
        return self._reads

    def _read(self, holder: Any, name: Hashable, getter: Callable[[], Any]) -> None:
        if (key := (id(holder), name)) not in self._ignored:
            with suppress(AttributeError, LookupError, ValueError):  # it is not bound
                if _is_same(value := getter(), getter()):
                    self._reads[key] = getter, value
                    self._pending.append(value)

    def _visit(self, value: Any) -> None:
        if isinstance(value, _PLAIN):
            return
        if isinstance(value, FunctionType):
            self._visit_function(value)
        elif isinstance(value, dict | list | tuple):
            self._visit_items(value)
        elif isinstance(value, partial):
            self._pending += [value.func, value.args, value.keywords]
        elif isinstance(value, property):
            self._pending.append(value.fget)
        elif isinstance(value, cached_property):
            self._pending.append(value.func)
        for name in ("__wrapped__", "__func__", "__self__"):
            if inspect.getattr_static(value, name, None) is not None:
                self._pending.append(getattr(value, name, None))
        if _has_attributes_to_watch(value):
            self._holders.append((value, set()))

    def _visit_function(self, function: FunctionType) -> None:
        space = function.__globals__
        if is_library(space.get("__name__", ""), function.__code__.co_filename):
            return
        for instruction in _instructions(function.__code__):
            kind, name = instruction.opname, instruction.argval
            if kind in ("LOAD_GLOBAL", "LOAD_NAME"):
                self._read(space, name, partial(space.get, name))
                self._names.update({name} & _READS_ANY_ATTRIBUTE)
            elif kind == "IMPORT_NAME":
                self._pending.append(sys.modules.get(name))
            elif kind in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"):
                self._names.add(name)
        for cell in function.__closure__ or ():
            self._read(cell, "", partial(getattr, cell, "cell_contents"))
        self._pending += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]

    def _visit_items(self, items: dict[Any, Any] | list[Any] | tuple[Any, ...]) -> None:
        if len(items) > _MOST_ITEMS or any((id(items), x) in self._ignored for x in _CONTENTS):
            return
        if isinstance(items, tuple):
            self._pending += items
        elif isinstance(items, list) and all(isinstance(each, _PLAIN) for each in items):
            self._read(items, "numbers", partial(operator.eq, items, items.copy()))
        else:
            self._read(items, "len", partial(len, items))
            for key in list(items) if isinstance(items, dict) else range(len(items)):
                self._read(items, key, partial(operator.getitem, items, key))

    def _read_attribute(self, holder: Any, name: str) -> None:
        """A method or a property is not called: its code is searched for more names."""
        classes = (holder if isinstance(holder, type) else type(holder)).__mro__
        is_computed = False
        for space in (vars(each) for each in classes if name in vars(each)):
            kind = type(space[name])
            if hasattr(kind, "__get__") and kind is not MemberDescriptorType:
                self._pending.append(space[name])
                is_computed = isinstance(holder, type) or name not in getattr(
                    holder, "__dict__", ()
                )
        if not is_computed:
            owner = holder
            if id(holder) in self._weakly_held:
                with suppress(TypeError):
                    owner = weakref.proxy(holder)
            self._read(holder, name, partial(getattr, owner, name))


def _has_attributes_to_watch(value: Any) -> bool:
    if isinstance(value, ModuleType):
        return not is_library(value.__name__, getattr(value, "__file__", None) or "<frozen>")
    module = (value if isinstance(value, type) else type(value)).__module__
    # The modules of PyTorch hold the user's attributes, as a namespace does.
    is_container = module.startswith("torch.nn.modules")
    return is_container or module.partition(".")[0] not in {"builtins", "jaxlib", *ARRAY_LIBRARIES}


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)

"""What `torch.compile` traces for a fused function. Importing this loads PyTorch's compiler."""

from contextlib import suppress
from types import ModuleType
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch._dynamo.comptime import comptime

from autoptx.arrays.fused import torch as library
from autoptx.arrays.fused.arguments import is_plain
from autoptx.arrays.fused.traces import Traces
from autoptx.errors import UsageError

# The compiler can put only tensors and plain values in a graph, so objects go by their ids.
_objects: WeakValueDictionary[int, Any] = WeakValueDictionary()


def _id_of(value: Any) -> int:
    comptime(_note_value)
    return id(value)


def _note_value(context: Any) -> None:
    """This runs while `_id_of` is compiled, and is the one way to reach the object itself."""
    variable = context.get_local("value")._i_will_not_complain_if_bc_breaks_VariableTracker()
    value = variable.as_python_constant() if variable.is_python_constant() else variable.value
    with suppress(TypeError):  # it can have no weak reference
        _objects[id(value)] = value


def _objects_named(name: str) -> list[Any]:
    try:
        return [_objects[int(part)] for part in name.split("_")[1:]]
    except KeyError:
        raise UsageError(
            "in compiled code, an argument of a fused function must be a tensor, a number, a flag, "
            "or an instance of a class that was made before: close over this one"
        ) from None


def _version(name: str) -> str:
    if not name.startswith("ids_"):
        raise AttributeError(name)
    traces, *objects = _objects_named(name)
    return f"scope {traces.scope(objects).serial_number}"


# Compiled code reads a module's attribute again before each call, without looking into how it is
# made. So it is compiled anew when a name that the function reads has been bound anew.
versions = ModuleType("versions")
versions.__getattr__ = _version  # type: ignore[method-assign]


def call(traces: Traces, args: Any, kwargs: dict[str, Any], out: Any) -> Any:
    name, values, places = f"ids_{_id_of(traces)}", [], []
    for place, value in enumerate([*args, *kwargs.values()]):
        if isinstance(value, (torch.Tensor, int, float)) or is_plain(value):
            values.append(value)
        else:
            name += f"_{_id_of(value)}"
            values.append(None)
            places.append(place)
    results = _run(name, getattr(versions, name), values, places, list(kwargs))
    if out is None:
        return results
    library.copy_results(_as_list(results), _as_list(out))
    return out


def _as_list(arrays: Any) -> list[Any]:
    return list(arrays) if isinstance(arrays, (tuple, list)) else [arrays]


def _run(name: str, _: str, values: list[Any], places: list[int], keywords: list[str]) -> Any:
    (traces, *objects), values = _objects_named(name), list(values)
    for place, each in zip(places, objects, strict=True):
        values[place] = each
    pattern = traces.pattern(values, keywords)
    arrays, numbers = pattern.arrays_of(values), pattern.numbers_of(values)
    traced = traces.find(pattern, values, arrays, None)[1]
    return traced.pack(list(library.run(traced.program, arrays, None, numbers, None)))


torch.compiler.allow_in_graph(_run)

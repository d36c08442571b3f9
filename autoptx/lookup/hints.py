"""What the lookup needs of `typing`, without the time that importing it takes."""

from collections import namedtuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any as Any
    from typing import NamedTuple as NamedTuple
    from typing import TypeVar

    Result = TypeVar("Result")
else:

    class _NamedTupleType(type):
        def __new__(cls, name, bases, body):
            if not bases:
                return super().__new__(cls, name, bases, body)
            fields = namedtuple(name, body["__annotations__"])
            return type(name, (fields,), body | {"__slots__": ()})

    NamedTuple = _NamedTupleType("NamedTuple", (), {})
    Any = Result = object

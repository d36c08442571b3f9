"""A with its transpose and its conjugate, which an operator and its gradients share."""

import hashlib
from collections.abc import MutableMapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, ClassVar
from weakref import WeakSet, WeakValueDictionary

import numpy as np

from autoptx.arrays.kernel_source import OperatorSettings
from autoptx.arrays.product import Product
from autoptx.errors import UsageError
from autoptx.lookup.find import Cache
from autoptx.matrix.constant import ConstantMatrix

# The flags of a *form*, which says how a member of a family differs from A.
TRANSPOSED, CONJUGATED = 1, 2
ADJOINT = TRANSPOSED | CONJUGATED

_COMPLEX_TYPES = {"float32": "complex64", "float64": "complex128"}


@dataclass(frozen=True)
class Recipe:
    """What a compiler holds in place of a family, since it keeps no kernel loaded."""

    name: str
    a: ConstantMatrix = field(compare=False, repr=False)
    imaginary: ConstantMatrix | None = field(compare=False, repr=False)
    settings: OperatorSettings = field(compare=False, repr=False)

    def family(self) -> "Family":
        return Family.named(self.name) or Family(self.a, self.imaginary, self.settings)


class Family:
    """Nothing that it holds refers back to it, so its kernels are unloaded as it is dropped.

    `a` is the real part of A, and `imaginary` is None if A is real. A `name` is a hash of A, a
    dash, and a hash of the settings. Compiled code may use any family that has the name.
    """

    _living: ClassVar[MutableMapping[str, WeakSet["Family"]]] = WeakValueDictionary()

    def __init__(
        self, a: ConstantMatrix, imaginary: ConstantMatrix | None, settings: OperatorSettings
    ) -> None:
        self.a, self.imaginary, self.settings = a, imaginary, settings
        self.cache = Cache(settings.cache, spool=settings.spool)
        content = a.hash if imaginary is None else _digest((a.hash + imaginary.hash).encode())
        self.name = f"{content}-{hash_settings(settings, self.cache)}"
        self.recipe = Recipe(self.name, a, imaginary, settings)
        self.products = _Products(a, imaginary, self.cache, settings)
        self._groups = [self._living.setdefault(key, WeakSet()) for key in (self.name, content)]
        for group in self._groups:
            group.add(self)
        self.compiled: Any = None  # by JAX, for calls outside `jit`

    @classmethod
    def named(cls, name: str) -> "Family | None":
        return next(iter(cls._living.get(name, ())), None)

    @classmethod
    def with_matrix_of(cls, name: str) -> "Family | None":
        """A family with the same A as the one of that name, whatever its settings are."""
        return cls.named(name.partition("-")[0])

    def shape(self, form: int) -> tuple[int, int]:
        m, k = self.a.shape
        return (k, m) if form & TRANSPOSED else (m, k)


@dataclass(eq=False)
class _Products(dict[int, Product]):
    """By form. Each is made at its first use, which most transposes never reach."""

    a: ConstantMatrix
    imaginary: ConstantMatrix | None
    cache: Cache
    settings: OperatorSettings

    def __missing__(self, form: int) -> Product:
        a, imaginary = self.a, self.imaginary
        if imaginary is None and form & CONJUGATED:
            return self.setdefault(form, self[form ^ CONJUGATED])
        if form & TRANSPOSED:
            a, imaginary = a.transposed(), imaginary and imaginary.transposed()
        if imaginary and form & CONJUGATED:
            imaginary = imaginary.map(np.negative)
        return self.setdefault(form, Product(a, self.cache, self.settings, imaginary=imaginary))


def hash_settings(settings: OperatorSettings, cache: Cache) -> str:
    source = settings.cache if isinstance(settings.cache, bytes) else b""
    return _digest(repr(replace(settings, cache=cache.path, label="")).encode() + source)[:8]


def complex_type(type_name: str) -> str:
    """The type in which a complex A multiplies a b of this type."""
    if type_name in _COMPLEX_TYPES.values():
        return type_name
    if type_name not in _COMPLEX_TYPES:
        known = ", ".join([*_COMPLEX_TYPES, *_COMPLEX_TYPES.values()])
        raise UsageError(f"A is complex, so b must hold one of {known}, not {type_name}")
    return _COMPLEX_TYPES[type_name]


def real_factor(name: str, value: Any) -> float:
    """alpha or beta, for a library that does not trace them."""
    if not isinstance(value, Real):
        raise UsageError(f"{name} must be a real number on the host, not {value!r}")
    return float(value)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()

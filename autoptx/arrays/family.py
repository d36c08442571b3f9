"""A and its transpose, which an operator, its `T` and their gradients share."""

import hashlib
from collections.abc import MutableMapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, ClassVar
from weakref import WeakSet, WeakValueDictionary

from autoptx.arrays.kernel_source import OperatorSettings
from autoptx.arrays.product import Product
from autoptx.errors import UsageError
from autoptx.lookup.find import Cache
from autoptx.matrix.constant import ConstantMatrix

TRANSPOSED = 1  # a flag in a *form*, which says how a member of a family differs from A


@dataclass(frozen=True)
class Recipe:
    """What a compiler holds in place of a family, since it keeps no kernel loaded."""

    name: str
    a: ConstantMatrix = field(compare=False, repr=False)
    settings: OperatorSettings = field(compare=False, repr=False)

    def family(self) -> "Family":
        return Family.named(self.name) or Family(self.a, self.settings)


class Family:
    """Nothing that it holds refers back to it, so its kernels are unloaded as it is dropped.

    Families with one `name` have the same A and settings, and compiled code may use any of them.
    """

    _living: ClassVar[MutableMapping[str, WeakSet["Family"]]] = WeakValueDictionary()

    def __init__(self, a: ConstantMatrix, settings: OperatorSettings) -> None:
        self.a, self.settings, self.cache = a, settings, Cache(settings.cache)
        source = settings.cache if isinstance(settings.cache, bytes) else b""
        described = repr((self.cache.path, settings.on_miss, settings.budget_seconds)).encode()
        self.name = f"{a.hash}-{hashlib.sha256(described + source).hexdigest()[:8]}"
        self.recipe = Recipe(self.name, a, settings)
        self._products: dict[int, Product] = {}
        self._namesakes = self._living.setdefault(self.name, WeakSet())
        self._namesakes.add(self)
        self.compiled: Any = None  # by JAX, for calls outside `jit`

    @classmethod
    def named(cls, name: str) -> "Family | None":
        return next(iter(cls._living.get(name, ())), None)

    def product(self, form: int) -> Product:
        """Each is made at its first use, which most transposes never reach."""
        if form not in self._products:
            a = self.a.transposed() if form & TRANSPOSED else self.a
            self._products.setdefault(form, Product(a, self.cache, self.settings))
        return self._products[form]

    def shape(self, form: int) -> tuple[int, int]:
        m, k = self.a.shape
        return (k, m) if form & TRANSPOSED else (m, k)


def real_factor(name: str, value: Any) -> float:
    """alpha or beta, for a library that does not trace them."""
    if not isinstance(value, Real):
        raise UsageError(f"{name} must be a real number on the host, not {value!r}")
    return float(value)

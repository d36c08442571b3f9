"""The ways to add the products of a step to their sums."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from autoptx.dtypes import DType, Matrix
from autoptx.plan import ops as shared_ops
from autoptx.plan.fused import ops
from autoptx.plan.fused.access import Values
from autoptx.plan.fused.lines import Lines
from autoptx.plan.fused.pool import Pool
from autoptx.plan.fused.schedule import Cell, Product
from autoptx.plan.fused.warp_lines import QUAD, real_lanes, step_slots
from autoptx.plan.ops import Op, RegisterFile, Registers
from autoptx.plan.pointwise import Instruction, literal
from autoptx.plan.units.tensor import tf32_parts
from autoptx.problem.graph import Node

_CACHED_CONSTANTS = 256  # doubles that the first cache of constant memory holds

Sums = dict[Cell, Values]  # a cell is missing until something has been added to it


class Multiplier(ABC):
    def __init__(self, dtype: DType, lines: Lines, width: int, file: RegisterFile) -> None:
        self._dtype, self._lines, self._width, self._file = dtype, lines, width, file

    def prepare(self, cell: Cell, values: Values) -> tuple[list[Op], Any]:
        """The code that puts an operand in the form that `multiply` takes, and that form."""
        return [], values

    @abstractmethod
    def multiply(self, products: Sequence[Product], operand: Any, sums: Sums) -> Iterator[Op]: ...


class ByFma(Multiplier):
    """An entry of A is a literal, or else one of `magnitudes`, which lie in constant memory.

    A literal of 64 bits takes two instructions to load, and constant memory takes one.
    """

    def __init__(
        self,
        dtype: DType,
        lines: Lines,
        width: int,
        file: RegisterFile,
        magnitudes: dict[float, int],
    ) -> None:
        super().__init__(dtype, lines, width, file)
        self._magnitudes = magnitudes

    def multiply(self, products: Sequence[Product], operand: Values, sums: Sums) -> Iterator[Op]:
        real = self._dtype.accumulator
        for total, _, _, entry in products:
            if total not in sums and entry == 1:
                sums[total] = operand
                continue
            results, weight, code = self._file.take(self._width), literal(entry, real), []
            is_long = real.size == 8 and not weight.endswith(8 * "0")
            if is_long and (
                abs(entry) in self._magnitudes or len(self._magnitudes) < _CACHED_CONSTANTS
            ):
                (weight,) = self._file.take(1)
                index = self._magnitudes.setdefault(abs(entry), len(self._magnitudes))
                yield ops.ReadMagnitude(weight, index, entry < 0)
            for column, (result, x) in enumerate(zip(results, operand[0], strict=True)):
                opcode, old = ("fma.rn", [sums[total][0][column]]) if total in sums else ("mul", [])
                code.append(Instruction(f"{opcode}.{real.name}", (result, x, weight, *old)))
            sums[total] = [results]
            yield ops.Compute(code)


class _ByWarp(Multiplier):
    """The four lanes of a column multiply together, by tiles of A that go into `pool`."""

    def __init__(
        self, dtype: DType, lines: Lines, width: int, file: RegisterFile, pool: Pool
    ) -> None:
        super().__init__(dtype, lines, width, file)
        self._pool = pool
        self._dense: dict[tuple[Node, int], Matrix] = {}

    def _block(self, product: Product) -> Matrix:
        """Indexed [slot, lane] of the sum, then of the operand. A copy of a row counts for nothing."""
        total, operand, term, _ = product
        if (key := (total.node, term)) not in self._dense:
            entries = total.node.value.terms[term]
            self._dense[key] = np.zeros((total.node.rows, operand.node.rows))
            self._dense[key][entries.rows, entries.columns] = entries.values
        rows, columns = (self._lines.pieces[cell.node][cell.piece] for cell in (total, operand))
        is_real = np.diff(columns, prepend=-1) != 0
        return np.asarray(self._dense[key][rows[..., None, None], columns] * is_real)

    def _start(self, total: Cell, sums: Sums) -> Iterator[Op]:
        if total not in sums:
            # An instruction has the sums of two slots, whether or not both exist.
            slots = len(self._lines.pieces[total.node][total.piece])
            sums[total] = [self._file.take(self._width) for _ in range(slots + slots % 2)]
            yield shared_ops.Clear([register for slot in sums[total] for register in slot])


class Exactly(_ByWarp):
    """Slow, but multiplies none of A's zeros."""

    def multiply(self, products: Sequence[Product], operand: Values, sums: Sums) -> Iterator[Op]:
        terms = []
        for product in products:
            yield from self._start(product.total, sums)
            for block, registers in zip(self._block(product), sums[product.total], strict=False):
                if block.any():
                    entries = self._dtype.accumulator.encode(block.transpose(1, 2, 0))
                    terms.append(ops.ExactTerm(registers, self._pool.add(entries.tobytes())))
        yield ops.MultiplyExactly(operand, terms)


class ByTensorCores(_ByWarp):
    """A prepared operand has, for each step of k and each strip of columns, an mma's registers.

    In f32 each of those is a high and a low part.
    """

    def __init__(
        self, dtype: DType, lines: Lines, width: int, file: RegisterFile, pool: Pool, sm: int
    ) -> None:
        super().__init__(dtype, lines, width, file, pool)
        self._is_narrow = dtype.name == "f64" and (sm < 90 or width == 1)  # m8n8k4
        self._strip = 1 if self._is_narrow else 2  # columns of a lane
        self._step = 1 if self._is_narrow else step_slots(dtype)

    def prepare(self, cell: Cell, values: Values) -> tuple[list[Op], Any]:
        code: list[Op] = []
        real, zero = self._dtype.accumulator, literal(0, self._dtype.accumulator)
        values = list(values)
        if (lanes := real_lanes(self._lines.pieces[cell.node][cell.piece][-1])) < QUAD:
            pairs = list(zip(self._file.take(self._width), values[-1], strict=True))
            values[-1] = [result for result, _ in pairs]
            code.append(
                ops.Compute(
                    [
                        Instruction(f"selp.{real.name}", (*x, zero, f"%in_first{lanes}"))
                        for x in pairs
                    ]
                )
            )
        if self._dtype.b.size == 2:
            values += [[zero] * self._width] * (len(values) % 2)
            packed = [self._file.take(self._width) for _ in values[::2]]
            for parts in zip(packed, values[::2], values[1::2], strict=True):
                code += map(ops.RoundPair, *parts)
            values = list(packed)
        words = 1 if self._is_narrow else 2
        steps = [
            [
                [
                    slot[column + each]
                    for slot in values[first : first + words]
                    for each in range(self._strip)
                ]
                for column in range(0, self._width, self._strip)
            ]
            for first in range(0, len(values), words)
        ]
        return code, [[self._parts(strip, code) for strip in step] for step in steps]

    def _parts(self, registers: Registers, code: list[Op]) -> list[Registers]:
        if self._dtype.name != "f32":
            return [registers]
        high, low = self._file.take(len(registers)), self._file.take(len(registers))
        code.append(shared_ops.SplitTf32(high, low, registers, rounded=False))
        return [high, low]

    def multiply(self, products: Sequence[Product], operand: Any, sums: Sums) -> Iterator[Op]:
        for product in products:
            is_first, block = product.total not in sums, self._block(product)
            yield from self._start(product.total, sums)
            for slot in range(0, len(block), 2):
                pair = sums[product.total][slot : slot + 2]
                for index, step in enumerate(operand):
                    tile = block[slot : slot + 2, :, index * self._step :][:, :, : self._step]
                    if tile.any():
                        yield from self._multiply_tile(tile, step, pair, is_first and not index)

    def _multiply_tile(self, tile: Matrix, step: Any, pair: Values, is_first: bool) -> Iterator[Op]:
        name, fragment = self._dtype.name, self._fragment(tile)
        a = self._file.take(fragment.nbytes // (32 * self._dtype.accumulator.size))
        yield ops.ReadTile(a, self._pool.add(fragment.tobytes()))
        k, types = QUAD * fragment.shape[1], f"f32.{name}.{name}.f32"
        if name in ("f64", "f32"):
            k, types = (
                QUAD * tile.shape[2],
                "f64.f64.f64.f64" if name == "f64" else "f32.tf32.tf32.f32",
            )
        opcode = f"mma.sync.aligned.m{8 * self._strip}n8k{k}.row.col.{types}"
        for strip, parts in enumerate(step):
            columns = range(strip * self._strip, (strip + 1) * self._strip)
            totals = [slot[column] for column in columns for slot in pair]
            if name != "f32":
                yield shared_ops.MultiplyTile(opcode, totals, parts[0], a)
                continue
            # Tensor cores truncate their sum, so each step starts from zero, with the small terms.
            window = totals if is_first else self._file.take(len(totals))
            (high, low), a_high, a_low = parts, a[: len(a) // 2], a[len(a) // 2 :]
            yield shared_ops.Clear(window)
            for left, right in ((low, a_high), (high, a_low), (high, a_high)):
                yield shared_ops.MultiplyTile(opcode, window, left, right)
            if not is_first:
                yield shared_ops.Add(totals, window)

    def _fragment(self, tile: Matrix) -> np.ndarray:
        """What each lane holds of a tile. Lane 4g + t has the entries for its own slots of the
        operand, in the row that lane g // 2 has in slot g % 2 of the sum."""
        odd = tile.shape[2] % 2 * (self._dtype.b.size == 2)
        tile = np.pad(np.resize(tile, (2, *tile.shape[1:])), [(0, 0), (0, 0), (0, odd), (0, 0)])
        entries = tile.transpose(1, 0, 3, 2).reshape(32, -1)
        if self._dtype.name == "f32":
            entries = np.hstack(tf32_parts(entries))
        return self._dtype.b.encode(entries)

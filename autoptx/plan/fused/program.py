"""Turns the steps of an outline into ops."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from autoptx.plan import ops as shared_ops
from autoptx.plan.fused import ops
from autoptx.plan.fused.access import Accesses, Files, Values
from autoptx.plan.fused.candidate import FusedCandidate
from autoptx.plan.fused.lines import Lines
from autoptx.plan.fused.multipliers import ByFma, ByTensorCores, Exactly, Multiplier
from autoptx.plan.fused.offsets import resolve
from autoptx.plan.fused.outline import Home, Outline
from autoptx.plan.fused.pool import Pool
from autoptx.plan.fused.reorder import read_early
from autoptx.plan.fused.schedule import Cell, Step
from autoptx.plan.fused.shared import Buffer, can_reuse, columns_run_first
from autoptx.plan.fused.warp_lines import WarpLines
from autoptx.plan.ops import Op, RegisterFile
from autoptx.plan.pointwise import Instruction, literal, operate
from autoptx.problem.graph import Node

# A whole, aligned tile is moved in vectors, and any other by elements. If tensor cores made a NaN,
# the tile is computed again exactly.
Mode = Literal["vector", "element", "exact"]


class Programs:
    """`room` is the size of the cells that a thread's registers can hold."""

    def __init__(
        self,
        outline: Outline,
        candidate: FusedCandidate,
        buffers: Mapping[Home, Buffer],
        room: float,
        sm: int,
    ) -> None:
        self._outline, self._candidate, self._buffers = outline, candidate, buffers
        self._room, self._sm = room, sm
        self.files = Files(RegisterFile("%v"), RegisterFile("%i"), RegisterFile("%a"))
        self.tiles, self.entries = Pool("tiles"), Pool("entries")
        self.constants, self.offsets = Pool("constants"), Pool("offsets")
        self.magnitudes: dict[float, int] = {}
        self.vector_arrays: set[str] = set()  # those that must be aligned for the vector mode

    def make(self, mode: Mode) -> list[Op]:
        code: list[Op] = []
        for index, phase in enumerate(self._outline.phases):
            code += [ops.Barrier()] * bool(index)
            reads_first = can_reuse(self._outline, self._candidate, index)
            code += (self._for_each_item(lines, mode, reads_first) for lines in phase.lines)
        return code

    def _is_shared(self, node: Node) -> bool:
        return self._outline.home(node) in self._buffers

    def _is_global(self, node: Node) -> bool:
        return node.kind not in ("constant", "input") and not self._is_shared(node)

    def _for_each_item(self, lines: Lines, mode: Mode, reads_first: bool) -> Op:
        outline, candidate = self._outline, self._candidate
        steps, early = outline.steps[lines], list[Step]()
        if candidate.is_tensor and candidate.width == 1 and mode != "exact":
            steps = outline.paired_steps
        if reads_first:
            is_early = [s.kind == "read" and self._is_shared(s.results[0].node) for s in steps]
            early = [step for step, flag in zip(steps, is_early, strict=True) if flag]
            steps = early + [step for step, flag in zip(steps, is_early, strict=True) if not flag]
        if mode != "exact":
            steps = early + [
                s for s in read_early(steps, self._is_global, self._room) if s not in early
            ]
        accesses = Accesses(
            outline,
            lines,
            self._buffers,
            self.constants,
            self.files,
            candidate.width,
            mode == "vector",
        )
        notes_nan = outline.needs_repair and mode != "exact"
        writer = _Writer(
            outline,
            lines,
            accesses,
            self._multiplier(lines, mode),
            self.files.values,
            candidate.width,
            notes_nan,
        )
        writer.fences = "fence" in candidate.knobs
        for step in early:
            writer.run(step)
        count = len(accesses.code)
        for step in steps[len(early) :]:
            writer.run(step)
        code = accesses.code
        moves = (op for op in code if isinstance(op, ops.Move) and op.count > 1)
        self.vector_arrays.update(op.space for op in moves if op.space in outline.arrays)

        extents = resolve(accesses.offsets, lines.count, self.offsets)
        digits = [ops.Digit(f"%digit{index}", extent) for index, extent in enumerate(extents)]
        groups = candidate.columns // candidate.width
        digits.insert(0 if columns_run_first(outline) else len(digits), ops.Digit("%group", groups))
        return ops.ForEachItem(lines.count * groups, digits, code[:count], code[count:])

    def _multiplier(self, lines: Lines, mode: Mode) -> Multiplier:
        common = self._outline.dtype, lines, self._candidate.width, self.files.values
        if not self._candidate.is_tensor:
            return ByFma(*common, self.magnitudes)
        if mode == "exact":
            return Exactly(*common, self.entries)
        return ByTensorCores(*common, self.tiles, self._sm)


class _Writer:
    """Adds the ops of each step to the code of `accesses`."""

    def __init__(
        self,
        outline: Outline,
        lines: Lines,
        accesses: Accesses,
        multiplier: Multiplier,
        file: RegisterFile,
        width: int,
        notes_nan: bool,
    ) -> None:
        self._dtype, self._lines, self._accesses = outline.dtype, lines, accesses
        self._multiplier, self._file, self._width = multiplier, file, width
        self._notes_nan, self._code = notes_nan, accesses.code
        self._values: dict[Cell, Any] = {}
        self._last_stores = outline.last_stores
        self._unfenced = 0
        self._late: dict[Cell, list[Op]] = {}

    def run(self, step: Step) -> None:
        for cell in step.operands:
            self._code += self._late.pop(cell, ())
        method: Callable[[Step], None] = getattr(self, f"_{step.kind}")
        method(step)

    def _in_registers(self, values: Values) -> Values:
        """Only pointwise arithmetic takes literals."""
        if (first := values[0][0]).startswith("%"):
            return values
        (register,) = self._file.take(1)
        move = Instruction(f"mov.{self._dtype.accumulator.name}", (register, first))
        self._code.append(ops.Compute([move]))
        return [[register] * self._width] * len(values)

    def _read(self, step: Step) -> None:
        (cell,) = step.results
        if cell.node.kind == "constant":
            self._values[cell] = [[literal(cell.node.value, self._dtype.accumulator)] * self._width]
        elif cell.node.kind == "input":
            self._values[cell] = [[f"%{cell.node.value}"] * self._width]
        else:
            self._values[cell], self._late[cell] = self._accesses.read(cell)

    def _compute(self, step: Step) -> None:
        (cell,) = step.results
        kind, slots = cell.node.kind, self._lines.slots(cell.node, cell.piece)
        # An operand of one row stands for all.
        operands = [(self._values[each] * slots)[:slots] for each in step.operands]
        if kind == "sweep":
            zeros = [[literal(0, self._dtype.accumulator)] * self._width] * slots
            self._values[cell] = self._in_registers(self._values.get(cell, zeros)[:slots])
            if self._notes_nan:
                self._code.append(shared_ops.NoteNan(_flat(self._values[cell])))
        elif kind == "gather":
            self._values[cell] = self._accesses.gather(cell, operands[0])
        elif kind in ("spread", "store"):
            self._values[cell] = self._in_registers(operands[0])
        else:
            results = self._values[cell] = [self._file.take(self._width) for _ in range(slots)]
            code = operate(
                kind, _flat(results), list(map(_flat, operands)), self._dtype, self._file
            )
            self._code.append(ops.Compute(code))

    def _prepare(self, step: Step) -> None:
        (cell,), (source,) = step.results, step.operands
        code, self._values[cell] = self._multiplier.prepare(cell, self._values[source])
        self._code += code

    def _multiply(self, step: Step) -> None:
        self._code += self._multiplier.multiply(
            step.products, [self._values[cell] for cell in step.operands], self._values
        )
        self._unfenced += len(step.products)
        if isinstance(self._lines, WarpLines) and self._unfenced >= 6 and self.fences:
            self._code.append(ops.Barrier())
            self._unfenced = 0

    def _write(self, step: Step) -> None:
        cell, *indices = step.operands
        if cell.node in self._last_stores:
            self._code.append(ops.RepairIfNan() if self._notes_nan else ops.Barrier())
            self._last_stores = set()
        if indices:
            self._accesses.scatter(cell, self._values[cell], self._values[indices[0]])
        else:
            self._accesses.write(cell, self._values[cell])


def _flat(values: Values) -> list[str]:
    return [register for slot in values for register in slot]

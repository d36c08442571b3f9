"""Fills huge operands with a few repeating columns, and checks every entry of C, on the device."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from mako.template import Template

from autoptx.dtypes import Element, Matrix
from autoptx.gpu.device import Allocation, Device, Function
from autoptx.integers import ceil_div
from autoptx.measure.placement import Order, Placement, Region
from autoptx.problem.computation import Computation, counts_of
from autoptx.problem.product import Problem

# Primes, so that a kernel which is off by whole tiles or warps meets different data. The shortest
# still has one of each special column of `make_reference`.
_PERIODS = (251, 127, 61, 31, 13, 7)
_PERIOD_ENTRIES = 1 << 22  # of B and C together: 32 MiB of doubles, which numpy copies often
_PERIOD_PRODUCTS = 1 << 30  # multiply-adds, which take one core a second at most
# A function's bounds take a tenth of a second for so many entries of its nodes. With a shorter
# period than this, the search for its inputs would have too few columns to choose from.
_GRAPH_ENTRIES, _GRAPH_PERIOD = 1 << 20, 31
PHASE_STEP = 83  # each item of a batch starts this much further into the period

_THREADS = 256
_BLOCKS_PER_SM = 32  # four times what an SM holds at once, so that the last ones end together

# Round B lies NaN, which spreads from a stray read. Round C lies a signalling NaN, which no
# arithmetic gives back, so that even a stray update in place shows.
_POISON_OF_B = 2**64 - 1


def period_for(problem: Computation) -> int:
    """After how many columns the test data repeats: fewer where A or a graph is large."""
    inputs, outputs, nonzeros, _ = counts_of(problem)
    longest = min(_PERIOD_ENTRIES // (inputs + outputs), _PERIOD_PRODUCTS // max(1, nonzeros))
    if not isinstance(problem, Problem):
        entries = sum(node.rows for node in problem.nodes)
        longest = min(longest, max(_GRAPH_ENTRIES // entries, _GRAPH_PERIOD))
    return next((period for period in _PERIODS if period <= longest), _PERIODS[-1])


@dataclass(frozen=True)
class Pattern:
    """A table of `period` columns on the device. The steps are in elements."""

    memory: Allocation
    element: Element
    period: int
    row_step: int
    column_step: int

    def address_of(self, row: int) -> int:
        return self.memory.address + row * self.row_step * self.element.size


def upload_pattern(device: Device, values: Matrix, element: Element, layout: str) -> Pattern:
    """The table takes the layout of the operands, so that reading it is coalesced."""
    stored, (rows, period) = element.encode(values), values.shape
    if layout == "row":
        return Pattern(device.upload(stored), element, period, period, 1)
    return Pattern(device.upload(stored.T), element, period, 1, rows)


def fill(
    device: Device, arena: int, placement: Placement, b: Pattern | None, c: Pattern | None
) -> None:
    """Write B, C and the poison round them. An operand with no table is all poison."""
    for region in placement.c:
        _walk("fill", device, arena, placement, region, c)
    for region in placement.b:  # last, as it may lie where C does
        _walk("fill", device, arena, placement, region, b)


class Checker:
    """Queues comparisons of C with a table, and fetches all their results in one go."""

    _SLOTS = 1 << 15  # every awkward case for the most buffers that a kernel's arguments can name

    def __init__(self, device: Device) -> None:
        self._device = device
        self._reports = device.upload(np.zeros((self._SLOTS, 2), np.uint64))
        self._queued: list[tuple[Placement, Region]] = []

    def reset(self) -> None:
        self._device.zero(self._reports)
        self._queued.clear()

    def queue(self, arena: int, placement: Placement, expected: Pattern, bounds: Pattern) -> None:
        for region in placement.c:
            if len(self._queued) == self._SLOTS:
                raise ValueError(f"more than {self._SLOTS} buffers to check at once")
            report = self._reports.address + 16 * len(self._queued)
            extra = bounds.address_of(region.first_row), report
            _walk("check", self._device, arena, placement, region, expected, extra)
            self._queued.append((placement, region))

    def collect(self) -> tuple[float, str]:
        """The largest error as a share of its bound, and where the first one above 1 lies."""
        reports = self._device.download(self._reports.address, 2 * len(self._queued), "uint64")
        shares = reports[0::2].view(np.float64)
        for (placement, region), share, first in zip(
            self._queued, shares, reports[1::2], strict=True
        ):
            if share > 1:
                where = placement.describe(region, int(~first))
                return float(share), f"{where} is wrong at {placement.case}"
        return float(shares.max()), ""


def pattern_ptx(action: str, element: Element, order: Order, period: int) -> str:
    return str(
        _template().render(
            action=action,
            element=element.name,
            size=element.size,
            slab_columns=order.slab_columns,
            parts=order.parts,
            period=period,
            phase_step=PHASE_STEP,
            one="0x3FF0000000000000",
            infinity="0x7FF0000000000000",
        )
    )


def _walk(
    action: str,
    device: Device,
    arena: int,
    placement: Placement,
    region: Region,
    table: Pattern | None,
    extra: tuple[int, int] = (0, 0),
) -> None:
    poison = _POISON_OF_B if region.side == "b" else region.element.poison
    lines, period = (region.lines, table.period) if table else (0, _PERIODS[0])
    source = (0, 0, 0)
    if table:
        source = table.address_of(region.first_row), table.row_step, table.column_step
    shape = region.span, region.lead, lines, region.length, region.ld
    blocks = min(ceil_div(region.span, _THREADS), _BLOCKS_PER_SM * device.card.gpu.sm_count)
    _function(device, action, region.element, region.order, period).launch(
        (blocks, placement.copies, 1),
        (_THREADS, 1, 1),
        (arena + region.start, *shape, poison, *source, *extra),
    )


@cache
def _function(device: Device, action: str, element: Element, order: Order, period: int) -> Function:
    return device.load_function(pattern_ptx(action, element, order, period), action)


@cache
def _template() -> Template:
    return Template(Path(__file__).with_suffix(".mako").read_text(encoding="utf-8"))

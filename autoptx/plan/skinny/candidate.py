"""The free choices that make a skinny kernel, and the sizes that follow from them."""

from dataclasses import dataclass

from autoptx.integers import ceil_div, round_up
from autoptx.plan.algorithm import Candidate, Unfit
from autoptx.plan.occupancy import register_limit, resident_blocks
from autoptx.plan.units.packing import step_instruction
from autoptx.plan.units.warp_tile import TILE_COLUMNS, TILE_ROWS, PartialSums, WarpTile
from autoptx.problem.kernel import VECTOR_BYTES
from autoptx.problem.product import Problem
from autoptx.problem.target import Target

MOST_ROWS, MOST_ROUND_STEPS = 64, 8  # A is padded to these, so all candidates share one table
_OTHER_REGISTERS = 36  # addresses, counters and guards
_MOST_OPERAND_REGISTERS = 96  # with more in flight, fewer warps fit and nothing is gained
_LEAST_F64_REGISTERS = 64  # with fewer, ptxas refuses the instruction


@dataclass(frozen=True)
class SkinnyCandidate(Candidate):
    """A block computes `rows` x `columns` of C. k is split over `warps`, and `cluster` blocks."""

    algorithm = "skinny"

    sparse: bool
    rows: int
    columns: int
    warps: int
    cluster: int = 1

    @property
    def name(self) -> str:
        blocks = f"-b{self.cluster}" * (self.cluster > 1)
        return f"skinny-{self.traits[0]}-m{self.rows}n{self.columns}-w{self.warps}{blocks}"

    @property
    def traits(self) -> tuple[str, ...]:
        return "mma-sp" if self.sparse else "mma", "split-k"


class Shape:
    """k is cut into *rounds* of a few steps, whose reads a warp has in flight together.

    The warps of a cluster take the rounds in turn.
    """

    def __init__(self, problem: Problem, target: Target, candidate: SkinnyCandidate) -> None:
        self.problem, self.target, self.candidate = problem, target, candidate
        self.instruction = instruction = step_instruction(problem, target, candidate.sparse)
        size, column_tiles = problem.dtype.b.size, candidate.columns // TILE_COLUMNS
        self.word_size = problem.dtype.accumulator.size
        self.b_words = len(instruction.right[0])  # of each lane, for a step and 8 columns
        if problem.layout == "row":
            column_run, self.b_run = min(column_tiles, VECTOR_BYTES // size), 1
            self.piece_bytes = column_run * size
        else:
            # The cells of a sparse step span two lanes, so their order is not free.
            column_run, self.b_run = 1, 1 if candidate.sparse else VECTOR_BYTES // self.word_size
            self.piece_bytes = self.b_run * self.word_size
        self.tile = WarpTile(problem, candidate.rows // TILE_ROWS, column_tiles, 1, column_run)
        self.threads = 32 * candidate.warps
        self.partials = PartialSums(
            problem,
            candidate.rows,
            candidate.columns,
            candidate.warps,
            self.threads,
            candidate.cluster,
        )
        if self.partials.size > target.shared_per_block:
            raise Unfit(f"its partial sums do not fit the shared memory of {target.name}")

        self.steps = ceil_div(problem.k, instruction.k)
        self.padded_steps = round_up(self.steps, MOST_ROUND_STEPS)
        self.k_parts = candidate.warps * candidate.cluster
        self.round_steps = self._choose_round()
        self.rounds = ceil_div(self.steps, self.round_steps)
        self.row_blocks = ceil_div(problem.m, candidate.rows)
        registers = sum(self._registers(self.round_steps))
        if problem.dtype.name == "f64":
            registers = max(registers, _LEAST_F64_REGISTERS)
        self.resident_blocks = resident_blocks(target, self.threads, registers, self.partials.size)

    def _registers(self, steps: int) -> tuple[int, int]:
        """The registers for the operands of a round, and for all else."""
        tile, wide = self.tile, self.word_size // 4
        # A piece of B takes a register however small it is.
        b = self.b_words * tile.column_tiles * max(1, 4 // self.piece_bytes)
        splitting = 24 * (self.problem.dtype.name == "f32")  # parts of two steps, and a window
        operands = steps * (4 * tile.row_tiles + b) * wide
        return operands, tile.words * wide + splitting + _OTHER_REGISTERS

    def _choose_round(self) -> int:
        """As many steps as the registers hold, but no more than keeps every warp busy."""
        # A piece of B, or a word of metadata, may serve two steps.
        least = max(
            self.b_run // self.b_words, self.instruction.selectors * self.candidate.sparse, 1
        )
        steps = MOST_ROUND_STEPS
        while steps >= least:
            operands, others = self._registers(steps)
            room = min(_MOST_OPERAND_REGISTERS, register_limit(self.threads) - others)
            if operands <= room and (steps == least or steps < 2 * self.steps / self.k_parts):
                return steps
            steps //= 2
        raise Unfit("its sums and operands do not fit the registers")

"""The sizes that follow from a candidate: its tile, its shared memory and its registers."""

from autoptx.integers import ceil_div, round_up
from autoptx.plan.candidate import Candidate, Unfit
from autoptx.plan.outline import structure_of
from autoptx.plan.tensor_units import TensorUnit
from autoptx.plan.unit_choice import unit_for
from autoptx.problem import Problem
from autoptx.target import Target

PACKET_BYTES = 512  # sixteen bytes of A's fragments for each lane
_PACKET_REGISTERS = 4
_BARRIER_BYTES = 8
_SLACK = 1.15  # ptxas spills if it is held to the registers that are strictly needed
_PRODUCER_REGISTERS = 56  # ptxas fits the copy loops in these without spilling
_MAX_GRID = 2**31 - 1
_MAX_N = 2**40


def _padded(row_bytes: int, padding: int) -> int:
    """The least pitch that is an odd multiple of `padding`, so that rows take the banks in turn."""
    return round_up(row_bytes + padding, 2 * padding) - padding if padding else row_bytes


class Geometry:
    """Shared memory holds the stages of B, partial sums, barriers, then fragments of A."""

    def __init__(self, problem: Problem, target: Target, candidate: Candidate) -> None:
        self.problem, self.target, self.candidate = problem, target, candidate
        self.unit = unit = unit_for(problem, target, candidate)
        self.structure = structure_of(problem, unit)
        self.outline = self.structure.outline(candidate)

        self.consumers = 32 * candidate.warps
        self.threads = self.consumers + 32 * candidate.producers
        self.vectors = candidate.column_warps * candidate.strips * unit.across
        self.tile_columns = self.vectors * unit.columns
        self.row_bytes = self.tile_columns * problem.dtype.b.size
        self.blocks_per_tile = candidate.row_blocks * candidate.k_blocks
        self.cluster = 1 if candidate.atomic else candidate.k_blocks

        self.slots = self.outline.most_block_columns if candidate.is_staged else 0
        whole_steps = round_up(
            ceil_div(self.slots, candidate.chunks), max(unit.depth * max(1, candidate.unroll), 4)
        )
        self.chunk_slots = max(1, min(self.slots, whole_steps))
        self.chunks = max(1, ceil_div(self.slots, self.chunk_slots))
        self.pitch = _padded(self.row_bytes, unit.pitch_padding or 16 * (problem.layout == "col"))
        self.stage_bytes = self.chunk_slots * self.pitch if candidate.is_staged else 0

        # Sums pass through shared memory to be added up, or to be turned for column-major C.
        turns = problem.layout == "col" and candidate.is_staged
        self.has_partials = candidate.k_warps > 1 or self.cluster > 1 or turns
        self.partial_pitch = _padded(self.tile_columns * unit.word_size, 16)
        self.part_bytes = self.outline.most_block_rows * self.partial_pitch * self.has_partials
        self.partials_at = candidate.stages * self.stage_bytes
        self.barriers_at = self.partials_at + candidate.k_warps * self.part_bytes
        barriers = 2 * candidate.stages * bool(candidate.producers)
        self.fragments_at = round_up(self.barriers_at + barriers * _BARRIER_BYTES, 128)

        if self.threads > 1024:
            raise Unfit("a block has at most 1024 threads")
        self.registers = self._working_registers()
        self._house_a()
        self.resident_blocks = self._count_resident_blocks()

    @property
    def max_tiles(self) -> int:
        if self.candidate.is_persistent:
            resident = self.target.sm_count * self.resident_blocks
            return max(1, resident // self.blocks_per_tile)
        return _MAX_GRID // self.blocks_per_tile

    @property
    def max_n(self) -> int:
        return (
            _MAX_N
            if self.candidate.is_persistent
            else min(_MAX_N, self.max_tiles * self.tile_columns)
        )

    def registers_for(self, words: int) -> int:
        """Registers that hold so many words in each of a warp's strips."""
        return words * self.candidate.strips * self.unit.word_size // 4

    def packets_for(self, tiles: int) -> int:
        if not isinstance(self.unit, TensorUnit):
            return 0
        values = ceil_div(tiles * self.unit.fragment_words * self.unit.word_size, 16)
        mma = self.unit.instruction
        return values + mma.sparse * ceil_div(tiles, 4 * mma.selectors)

    @property
    def c_window(self) -> int:
        """How many accesses to the old C are kept in flight."""
        if self.problem.beta == 0 or self.has_partials or self.candidate.atomic:
            return 0
        if self.candidate.is_compact:
            return self.outline.most_held * len(self.unit.outputs)
        accesses = self.outline.most_groups * len(self.unit.outputs)
        return min(accesses, max(len(self.unit.outputs), 32 // self._c_access_registers))

    @property
    def _c_access_registers(self) -> int:
        return self.registers_for(self.unit.c_words * len(self.unit.outputs[0].vectors))

    @property
    def b_window(self) -> int:
        """How many steps ahead of its use B is read."""
        if not self.candidate.held:
            return self.problem.k
        step = self.registers_for(self.unit.step_words)
        if self.candidate.is_staged:
            return max(1, 8 // step) if step <= 16 else 0
        return max(1, 32 // step)

    def _working_registers(self) -> int:
        candidate, unit, outline = self.candidate, self.unit, self.outline
        steps = ceil_div(outline.most_steps, candidate.k_warps)
        ahead = min(steps, self.b_window)
        if candidate.is_compact and not candidate.producers:
            ahead = candidate.unroll
        if candidate.held:
            # ptxas places each ldmatrix just before its use.
            operands = unit.operand_words // (2 if unit.uses_ldmatrix else 1)
            words = outline.most_held * unit.sums + ahead * unit.step_words + operands
        else:
            words = steps * unit.operand_words + 2 * unit.sums
        if candidate.is_compact:
            fragments = (
                max(1, ahead) * outline.most_held * unit.fragment_words * unit.word_size // 4
            )
        else:
            fragments = 8 if unit.instruction else 0
        addresses = 40 if candidate.is_persistent else 16 if candidate.is_staged else 28
        old_c = self.c_window * self._c_access_registers
        return addresses + fragments + self.registers_for(words) + old_c

    def register_limit(self, blocks: int) -> int:
        # Each quarter of an SM has its own register file, allotted to warps in eights.
        warps = ceil_div(blocks * self.threads // 32, 4)
        return min(255, 16384 // (32 * warps) // 8 * 8)

    @property
    def register_split(self) -> tuple[int, int] | None:
        """The registers of a consumer and of a producer, if producers give theirs up."""
        groups, spare = divmod(self.candidate.warps, 4)
        if not self.unit.uses_wgmma or self.candidate.producers != 4 or groups < 2 or spare:
            return None
        if self.resident_blocks > 1:
            return None
        pool = (groups + 1) * self.register_limit(1)
        return (pool - _PRODUCER_REGISTERS) // groups // 8 * 8, _PRODUCER_REGISTERS

    def _house_a(self) -> None:
        """Give A the home it prefers as far as there is room. The rest stays in global memory."""
        candidate, target = self.candidate, self.target
        spare_registers = self.register_limit(1) - self.registers
        if spare_registers < 0:
            raise Unfit("its sums and operands do not fit the registers")
        # Where a window's registers do not fit too, ptxas spills and the cost model knows it.
        self.registers += self.unit.window_words
        spare_registers = max(0, spare_registers - self.unit.window_words)
        spare_shared = target.shared_per_block - self.fragments_at
        if spare_shared < 0:
            raise Unfit(f"its tile does not fit the shared memory of {target.name}")

        if self.unit.uses_wgmma and candidate.a_home != "shared":
            raise Unfit("wgmma reads A from shared memory")

        self.register_packets = self.shared_packets = 0
        if candidate.a_home == "registers":
            self.register_packets = min(self._warp_packets, spare_registers // _PACKET_REGISTERS)
            self.registers += self.register_packets * _PACKET_REGISTERS
        if candidate.a_home != "global":
            wanted = self._packets_beyond_registers()
            self.shared_packets = min(wanted, spare_shared // PACKET_BYTES)
            # Only unrolled mma code can read some packets from one home and some from another.
            if self.shared_packets < wanted and (self.unit.uses_wgmma or candidate.is_compact):
                raise Unfit(f"A does not fit the shared memory of {target.name}")

    @property
    def _warp_packets(self) -> int:
        return self.packets_for(ceil_div(self.outline.most_tiles, self.candidate.k_warps))

    def _packets_beyond_registers(self) -> int:
        """Of the busiest block."""
        candidate, outline = self.candidate, self.outline
        roles = candidate.row_warps * candidate.k_warps
        if candidate.is_compact:
            rounds = ceil_div(outline.most_steps, candidate.unroll)
            round_tiles = candidate.unroll * outline.most_held * self.structure.parts_per_tile
            return roles * rounds * self.packets_for(round_tiles)
        if self.unit.uses_wgmma:
            return self.packets_for(self._most_wide_tiles())
        # About half of the warps end on a packet that is only part filled.
        block = self.packets_for(outline.most_block_tiles) + roles // 2
        block = min(block, roles * self._warp_packets) - roles * self.register_packets
        return max(block, self._warp_packets - self.register_packets)

    def _count_resident_blocks(self) -> int:
        blocks = min(self.target.blocks_per_sm, self.target.threads_per_sm // self.threads)
        shared_bytes = self.fragments_at + self.shared_packets * PACKET_BYTES
        while blocks > 1 and (
            self.register_limit(blocks) < _SLACK * self.registers
            or self._shared_limit(blocks) < shared_bytes
        ):
            blocks -= 1
        return blocks

    @property
    def shared_capacity(self) -> int:
        """In packets. The counts above are estimates, so A may have all that the blocks leave."""
        free = (self._shared_limit(self.resident_blocks) - self.fragments_at) // PACKET_BYTES
        return 0 if self.candidate.a_home == "global" else max(0, free)

    def _most_wide_tiles(self) -> int:
        """A bound: a group that skips columns may have a part-filled step in each chunk."""
        masks, depth = self.structure.masks, self.unit.depth
        return max(
            sum(
                ceil_div(masks[group].bit_count(), depth)
                + (self.chunks - 1) * (masks[group] != block.columns)
                for passes in block.warps
                for one in passes
                for group in one
            )
            for block in self.outline.blocks
        )

    def _shared_limit(self, blocks: int) -> int:
        reserved = 1024 if self.target.sm >= 80 else 0
        share = self.target.shared_per_sm // blocks // 256 * 256 - reserved
        return min(share, self.target.shared_per_block)

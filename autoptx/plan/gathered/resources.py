"""How a candidate uses an SM: its registers, where A lives, and how many blocks fit."""

from autoptx.integers import ceil_div
from autoptx.plan.algorithm import Unfit
from autoptx.plan.gathered.geometry import PACKET_BYTES, Geometry
from autoptx.plan.occupancy import register_limit, resident_blocks, shared_limit, split_registers

_PACKET_REGISTERS = 4
_SLACK = 1.15  # ptxas spills if it is held to the registers that are strictly needed
_FRAGMENT_REGISTERS = 2 * _PACKET_REGISTERS  # unrolled code reads two packets ahead
# Registers for addresses and counters. A persistent block keeps those of its loop and its copies
# throughout. A direct one has 64-bit addresses in B, where a staged one has a 32-bit base.
_PERSISTENT_ADDRESSES, _DIRECT_ADDRESSES, _STAGED_ADDRESSES = 40, 28, 16


class Resources:
    """Estimates, made before the kernel is planned. They raise `Unfit` if it cannot fit an SM."""

    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        self.registers = self._working_registers()
        self.register_packets = self.shared_packets = 0
        self._house_a()
        self.resident_blocks = self._count_resident_blocks()

    @property
    def register_split(self) -> tuple[int, int] | None:
        """The registers of a consumer and of a producer, if producers give theirs up."""
        candidate = self.geometry.candidate
        if self.geometry.unit.uses_wgmma and candidate.producers == 4 and self.resident_blocks == 1:
            return split_registers(candidate.warps)
        return None

    @property
    def available_registers(self) -> int:
        """For each thread that multiplies."""
        split = self.register_split
        return split[0] if split else register_limit(self.resident_blocks * self.geometry.threads)

    @property
    def shared_capacity(self) -> int:
        """In packets. The counts here are estimates, so A may have all that the blocks leave."""
        geometry = self.geometry
        free = shared_limit(geometry.target, self.resident_blocks) - geometry.fragments_at
        return 0 if geometry.candidate.a_home == "global" else max(0, free // PACKET_BYTES)

    def _working_registers(self) -> int:
        geometry = self.geometry
        candidate, unit, outline = geometry.candidate, geometry.unit, geometry.outline
        steps = ceil_div(outline.most_steps, candidate.k_warps)
        ahead = min(steps, geometry.b_window)
        if candidate.is_compact:
            ahead = candidate.unroll
        if candidate.held:
            words = outline.most_held * unit.sums + ahead * unit.step_words + unit.operand_words
        else:
            words = steps * unit.operand_words + 2 * unit.sums
        if candidate.is_compact:
            tiles = max(1, ahead) * outline.most_held
            fragments = tiles * unit.fragment_words * unit.word_size // 4
        else:
            fragments = _FRAGMENT_REGISTERS if unit.instruction else 0
        addresses = _STAGED_ADDRESSES if candidate.is_staged else _DIRECT_ADDRESSES
        if candidate.is_persistent:
            addresses = _PERSISTENT_ADDRESSES
        old_c = geometry.c_window * geometry.c_access_registers
        return addresses + fragments + geometry.registers_for(words) + old_c

    def _house_a(self) -> None:
        """Give A the home it prefers as far as there is room. The rest stays in global memory."""
        geometry = self.geometry
        candidate, target, unit = geometry.candidate, geometry.target, geometry.unit
        spare_registers = register_limit(geometry.threads) - self.registers
        if spare_registers < 0:
            raise Unfit("its sums and operands do not fit the registers")
        # Where a window's registers do not fit too, ptxas spills and the cost model knows it.
        self.registers += unit.window_words
        spare_registers = max(0, spare_registers - unit.window_words - geometry.reserved_registers)
        spare_shared = target.shared_per_block - geometry.fragments_at
        if spare_shared < 0:
            raise Unfit(f"its tile does not fit the shared memory of {target.name}")
        if unit.uses_wgmma and candidate.a_home != "shared":
            raise Unfit("wgmma reads A from shared memory")

        if candidate.a_home == "registers":
            self.register_packets = min(self._warp_packets, spare_registers // _PACKET_REGISTERS)
            self.registers += self.register_packets * _PACKET_REGISTERS
        if candidate.a_home != "global":
            wanted = self._packets_beyond_registers()
            self.shared_packets = min(wanted, spare_shared // PACKET_BYTES)
            # Only mma code can read some packets from one home and some from another.
            if self.shared_packets < wanted and unit.uses_wgmma:
                raise Unfit(f"A does not fit the shared memory of {target.name}")

    @property
    def _warp_packets(self) -> int:
        geometry = self.geometry
        return geometry.packets_for(
            ceil_div(geometry.outline.most_tiles, geometry.candidate.k_warps)
        )

    def _packets_beyond_registers(self) -> int:
        """The packets of the busiest block that its warps do not keep in registers."""
        geometry = self.geometry
        candidate, outline = geometry.candidate, geometry.outline
        roles = candidate.row_warps * candidate.k_warps
        if geometry.unit.uses_wgmma:
            return geometry.packets_for(self._most_wide_tiles())
        # About half of the warps end on a packet that is only part filled.
        block = geometry.packets_for(outline.most_block_tiles) + roles // 2
        block = min(block, roles * self._warp_packets) - roles * self.register_packets
        return max(block, self._warp_packets - self.register_packets)

    def _most_wide_tiles(self) -> int:
        """A bound on a block's wgmma tiles: a group that skips columns may part-fill a step in
        each chunk."""
        geometry = self.geometry
        masks, depth = geometry.structure.masks, geometry.unit.depth
        return max(
            sum(
                ceil_div(masks[group].bit_count(), depth)
                + (geometry.chunks - 1) * (masks[group] != block.columns)
                for passes in block.warps
                for one in passes
                for group in one
            )
            for block in geometry.outline.blocks
        )

    def _count_resident_blocks(self) -> int:
        geometry, registers = self.geometry, _SLACK * self.registers
        shared_bytes = geometry.fragments_at + self.shared_packets * PACKET_BYTES
        return max(1, resident_blocks(geometry.target, geometry.threads, registers, shared_bytes))

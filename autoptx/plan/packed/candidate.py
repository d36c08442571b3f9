"""The free choices that make a kernel of the packed algorithm."""

from dataclasses import dataclass

from autoptx.plan.gathered.candidate import GatheredCandidate


@dataclass(frozen=True)
class PackedCandidate(GatheredCandidate):
    """Its feed is `runs` (bulk copies of whole columns) or `pieces` (cp.async of the used rows).

    It has no split of k, no producers and no compact form, and one block has all the rows.
    """

    algorithm = "packed"

    @property
    def is_staged(self) -> bool:
        return True

    @property
    def name(self) -> str:
        return f"{self.algorithm}-{super().name}"

"""The free choices that make a kernel of the packed algorithm."""

from dataclasses import dataclass

from autoptx.plan.gathered.candidate import GatheredCandidate


@dataclass(frozen=True)
class PackedCandidate(GatheredCandidate):
    """Its feed is `runs` (bulk copies of whole columns) or `pieces` (cp.async of the used rows).

    It has no split of k, no producers and no compact form, and one block has all the rows.
    """

    algorithm = "packed"
    is_staged = True

    one_c: bool = False  # a persistent block has one stage of C, which leaves more room for A

    @property
    def name(self) -> str:
        return f"{self.algorithm}-{super().name}" + "-onec" * self.one_c

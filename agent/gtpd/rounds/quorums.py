"""How many members of a complete graph it takes, for each purpose."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Quorums:
    members: int

    @property
    def liars(self) -> int:
        """f: fewer than half."""
        return (self.members - 1) // 2

    @property
    def majority(self) -> int:
        """The honest members alone are as many."""
        return self.members // 2 + 1

    @property
    def strong(self) -> int:
        """Any two sets of this many share more than f members, and so an honest one."""
        return (self.members + self.liars) // 2 + 1

    @property
    def certified(self) -> int:
        """Any two sets of this many share at least a third of the members."""
        return (self.members + (self.members - 1) // 3) // 2 + 1

    def withstood(self, signers: int) -> int:
        """No other model can have as many signers, unless more members than this signed both."""
        return 2 * signers - self.members - 1

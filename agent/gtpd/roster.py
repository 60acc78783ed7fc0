"""How many neighbours may lie."""

from collections.abc import Collection


def tolerated(neighbours: int) -> int:
    """f: fewer than half of an agent's neighbours in the plan. Any f + 1 of them include an honest one."""
    return max(0, (neighbours - 1) // 2)


def vouched(claims: Collection[int]) -> int:
    """The highest number that f + 1 neighbours claim to have reached, given every neighbour's claim."""
    return sorted(claims, reverse=True)[tolerated(len(claims))] if claims else 0

"""Numbers and lists of names, as people read them."""

import math
from collections.abc import Sequence

NAMES_LISTED = 5


def listed(words: Sequence[str]) -> str:
    if len(words) > NAMES_LISTED:
        words = [*words[: NAMES_LISTED - 1], f"{len(words) - NAMES_LISTED + 1} others"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def percent(value: float | None, digits: int = 1) -> str:
    return "n/a" if value is None or not math.isfinite(value) else f"{value:.{digits}%}"


def number(value: float | None) -> str:
    if value is None or not math.isfinite(value):
        return "n/a"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def size(count: float | None) -> str:
    """Of some bytes, to three digits."""
    if count is None:
        return "n/a"
    value = float(f"{count:.3g}")
    for unit in ("B", "kB", "MB", "GB"):
        if value < 1000:
            return f"{value:.3g} {unit}"
        value /= 1000
    return f"{value:.3g} TB"

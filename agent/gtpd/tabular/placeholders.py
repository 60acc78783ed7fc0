"""Numbers such as -999 that stand in for a missing value."""

import numpy as np

from gtpd.schema import Number, spell_number
from gtpd.tabular.sheet import Column, Reals, Sheet

_SIZES = [99, 99.9, 99.99, 999.9, 999.99, 9999.9] + [
    int(digits * length + last) for digits, last in ("99", "98", "97", "88", "77") for length in range(2, 9)
]
CODES = np.array([-9, *_SIZES, *(-size for size in _SIZES)])
# Fewer other values do not show where a column ends.
FEWEST_OTHERS = 20


def find(numbers: Reals, kind: Number | None = None) -> list[float]:
    """The codes that recur, and lie further from the other values than those span, or alone are negative."""
    coded = np.isin(numbers, CODES)
    codes, counts = np.unique(numbers[coded], return_counts=True)
    others = numbers[~coded & ~np.isnan(numbers)]
    enough = len(others) >= FEWEST_OTHERS
    unsigned = enough and others.min() >= 0
    if kind:
        others = np.append(others, [kind.centre - 2 * kind.scale, kind.centre + 2 * kind.scale])
    elif not enough:
        return []
    low, high = others.min(), others.max()
    far = (low < high) & ((codes < 2 * low - high) | (codes > 2 * high - low))
    found = codes[(counts > 1) & (far | (unsigned & (codes < 0)))]
    return [code for code in found.tolist() if not kind or code not in kind.real]


def refuse(sheet: Sheet, column: Column, code: float, otherwise: str) -> None:
    if (cells := column.numbers == code).any():
        raise sheet.fault(
            column,
            int(cells.argmax()),
            f"{spell_number(code)} looks like a code for a missing value; empty the cells that hold it "
            f"({cells.sum():,}), or, if it is real, {otherwise}",
        )

"""Columns that can be read, but do not mean what the schema does."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from gtpd.errors import InputError
from gtpd.schema import Category, Kind, Number, quoted, spell_number, value_key
from gtpd.tabular import placeholders
from gtpd.tabular.sheet import NO_WORD, Sheet

# In scales. No population is this far from another; a column in other units is.
FARTHEST_MEDIAN = 30
# A few rows may all be unusual.
FEWEST_TO_JUDGE = 10


def check_plausible(sheet: Sheet, columns: Mapping[str, Kind]) -> list[str]:
    """Returns what is only worth a remark."""
    remarks = []
    for name, kind in columns.items():
        if not _known(sheet, name, kind).any():
            remarks.append(f"column {name!r} is empty, so it counts as missing in every row")
        elif isinstance(kind, Number):
            for code in placeholders.find(sheet.column(name).numbers, kind):
                fix = f"train with real = [{spell_number(code)}] added to the column in [task.columns]"
                placeholders.refuse(sheet, sheet.column(name), code, fix)
            _check_units(sheet, name, kind)
        elif isinstance(kind, Category) and kind.other:
            remarks += _check_coding(sheet, name, kind)
    return remarks


def doubtful_rows(sheet: Sheet, features: Mapping[str, Kind]) -> list[str]:
    """Remarks on rows whose predictions mean little."""
    remarks, known = [], np.zeros(len(sheet.rows), bool)
    for name, kind in features.items():
        known |= _known(sheet, name, kind)
        if isinstance(kind, Number):
            numbers = sheet.column(name).numbers
            far = np.flatnonzero(np.abs(numbers - kind.centre) > FARTHEST_MEDIAN * kind.scale)
            remarks += [
                f"in column {name!r}, values ({len(far):,}) lie far from the expected {kind.centre:g} ± "
                f"{kind.scale:g}, such as {numbers[first]:g} in row {sheet.rows[first]}; check them"
                for first in far[:1]
            ]
    blank = sheet.rows[~known]
    return remarks + [
        f"rows with every feature blank ({len(blank):,}), such as row {first}, get a prediction that says "
        "nothing about them"
        for first in blank[:1]
    ]


def _known(sheet: Sheet, name: str, kind: Kind) -> NDArray[np.bool_]:
    column = sheet.column(name)
    return ~np.isnan(column.numbers) if isinstance(kind, Number) else column.filled


def _check_units(sheet: Sheet, name: str, kind: Number) -> None:
    numbers = sheet.column(name).numbers
    numbers = numbers[~np.isnan(numbers)]
    if len(numbers) < FEWEST_TO_JUDGE:
        return
    if abs((median := np.median(numbers)) - kind.centre) > FARTHEST_MEDIAN * kind.scale:
        raise InputError(
            f"{sheet.path}: column {name!r} lies around {median:.4g}, and the shared columns expect "
            f"{kind.centre:g} ± {kind.scale:g}; convert it to their unit, or train with a wider scale in "
            "[task.columns]"
        )


def _check_coding(sheet: Sheet, name: str, kind: Category) -> list[str]:
    """Rare values may go unlisted, but not a whole column."""
    codes, words = sheet.column(name).as_words()
    levels, filled = kind.levels, np.flatnonzero(codes != NO_WORD)
    unlisted = filled[np.array([value_key(word) not in levels for word in words], bool)[codes[filled]]]
    if len(unlisted) == len(filled) >= FEWEST_TO_JUDGE:
        raise InputError(
            f"{sheet.path}: column {name!r} has none of the shared values, such as {kind.values[0]!r}; "
            "spell them alike, or train with them added to [task.columns]"
        )
    return [
        f"in column {name!r}, unlisted values ({len(unlisted):,}) count as missing, such as "
        f"{quoted(words[codes[first]])} in row {sheet.rows[first]}"
        for first in unlisted[:1]
    ]

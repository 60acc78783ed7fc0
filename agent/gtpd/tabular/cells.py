"""Text cells turned into columns, a batch of rows at a time, so that a large file is never held as text.

Numbers are read as people write them: 1,234.5 in one country is 1.234,5 in the next.
"""

import math
import re
import unicodedata
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from gtpd.schema import MISSING, tidy
from gtpd.tabular.sheet import NO_WORD, Column, Reals, no_words

POINT, COMMA = ".", ","


def _grammar(mark: str, group: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+)"
    return re.compile(rf"[+-]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?")


_GRAMMARS = {POINT: _grammar(POINT, COMMA), COMMA: _grammar(COMMA, POINT)}
_TO_PYTHON = {POINT: str.maketrans("", "", ", '’"), COMMA: str.maketrans(",", ".", ". '’")}
# float() alone would also take 1_0 and "infinity".
_PLAIN = {mark: re.compile(rf"[0-9eE+\-{mark}]*") for mark in (POINT, COMMA)}


def _normal(cell: str) -> str:
    return (cell if cell.isascii() else unicodedata.normalize("NFKC", cell).replace("−", "-")).strip()


def readings(cell: str) -> list[str]:
    """The decimal marks under which it is a number."""
    cell = _normal(cell)
    return [mark for mark, grammar in _GRAMMARS.items() if grammar.fullmatch(cell)]


def is_ambiguous(cell: str) -> bool:
    return (POINT in cell or COMMA in cell) and len(readings(cell)) == 2


def mark_votes(cells: Iterable[str]) -> Counter[str]:
    """How many of the cells can only be read with each mark. Those that can be read with both count for
    the empty string."""
    found = (readings(cell) for cell in cells if POINT in cell or COMMA in cell)
    return Counter(marks[0] if len(marks) == 1 else "" for marks in found if marks)


def read_number(cell: str, mark: str | None) -> float:
    """NaN if it is none. With no mark, only whole numbers are read."""
    cell = _normal(cell)
    if not _GRAMMARS[mark or POINT].fullmatch(cell) or (not mark and (POINT in cell or COMMA in cell)):
        return math.nan
    number = float(cell.translate(_TO_PYTHON[mark or POINT]))
    return number if math.isfinite(number) else math.nan


def read_plain(cells: Sequence[str], mark: str | None) -> Reals | None:
    """The quick way, for cells that are all bare numbers or empty. None if they are not."""
    text = "".join(cells)
    if _PLAIN[mark or POINT].fullmatch(text) and (mark or POINT not in text):
        if mark == COMMA or not all(cells):
            cells = [cell.replace(COMMA, POINT) or "nan" for cell in cells]
        with suppress(ValueError):
            numbers = np.fromiter(map(float, cells), np.float64, len(cells))
            return None if np.isinf(numbers).any() else numbers
    return None


# A slip in fewer cells than this must not change how any other is read.
FEWEST_WITNESSES = 3
# 950 beside 1.234 suggests thousands.
_BARE = re.compile(r"[+-]?[1-9]\d\d?")


class ColumnBuilder:
    def __init__(self, name: str, *, verbatim: bool = False) -> None:
        """A verbatim column is all words, so that 007 stays 007."""
        self._name, self._verbatim = name, verbatim
        self._numbers, self._codes = array("d"), array("i")
        self._words: dict[str, int] = {}
        self.mark: str | None = None
        # Whether enough of its cells show that mark for other columns to go by it.
        self.shows_mark = False

    def add(self, cells: Sequence[str]) -> None:
        numbers = None if self._verbatim else read_plain(cells, self.mark)
        if numbers is None:
            readings = {cell: self._read(cell) for cell in dict.fromkeys(cells)}
            numbers, codes = np.array([readings[cell] for cell in cells]).T
            if self._words:
                self._pad_codes()
                self._codes.frombytes(codes.astype(np.int32).tobytes())
        self._numbers.frombytes(numbers.tobytes())

    def finish(self) -> Column:
        codes = no_words(len(self._numbers))
        if self._words:
            self._pad_codes()
            codes = np.frombuffer(self._codes, np.int32)
        return Column(self._name, np.frombuffer(self._numbers), codes, list(self._words))

    def _read(self, cell: str) -> tuple[float, int]:
        if not self._verbatim:
            if not math.isnan(number := read_number(cell, self.mark)):
                return number, NO_WORD
            cell = tidy(cell)
            if cell.casefold().removesuffix(".") in MISSING:
                return math.nan, NO_WORD
        return math.nan, self._words.setdefault(cell, len(self._words))

    def _pad_codes(self) -> None:
        self._codes.extend(array("i", [NO_WORD]) * (len(self._numbers) - len(self._codes)))


def settle_marks(builders: Sequence[ColumnBuilder], batch: Sequence[Sequence[str]], separator: str) -> None:
    """Gives a decimal mark to each column that now needs one: the one that its own cells show, or else the
    one that the file leaves no doubt of. Without one, 1.234 and 1,234 stay words, and are refused where a
    number is needed."""
    doubtful = []
    for builder, cells in zip(builders, batch, strict=True):
        if not builder.mark and (votes := mark_votes(set(cells))):
            ambiguous, mark = votes.pop("", 0), _commonest(votes)
            if mark and votes[mark] >= min(FEWEST_WITNESSES, ambiguous):
                builder.mark = mark
                builder.shows_mark = votes[mark] >= min(FEWEST_WITNESSES, len(set(cells) - {""}))
            else:
                doubtful.append((builder, cells))
    shown = {builder.mark for builder in builders if builder.mark and builder.shows_mark}
    for builder, cells in doubtful:
        builder.mark = _borrowed([cell for cell in cells if len(readings(cell)) != 1], shown, separator)


def _borrowed(cells: Sequence[str], shown: set[str], separator: str) -> str | None:
    """Points in other columns prove less than commas do, since codes such as 401.9 have them everywhere."""
    sign = COMMA if COMMA in "".join(cells) else POINT
    if shown == {COMMA} and sign == POINT:
        return COMMA
    if separator == COMMA and (sign == POINT or shown == {POINT}):
        return POINT
    agreed = shown == {sign} or (sign == COMMA and sign in shown and separator == ";")
    return sign if agreed and not any(_BARE.fullmatch(cell.strip()) for cell in cells) else None


def _commonest(votes: Counter[str]) -> str | None:
    return max(sorted(votes, reverse=True), key=votes.__getitem__, default=None)

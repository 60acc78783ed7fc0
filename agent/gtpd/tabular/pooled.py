"""One column across all the files that a schema is drafted from."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from gtpd.errors import InputError
from gtpd.limits import MAX_CATEGORIES
from gtpd.schema import MISSING_NUMBER, natural_order, value_key
from gtpd.tabular import placeholders
from gtpd.tabular.encoding import numbers_of
from gtpd.tabular.numerals import is_ambiguous
from gtpd.tabular.sheet import NO_WORD, Codes, Reals, Sheet

# Whole numbers with no more distinct values than this may be codes rather than amounts.
FEW_VALUES = 20
UNLIKE_UNITS = 50
# An amount that we cannot read, such as <5, $12 or 7%, as opposed to a word.
_AMOUNT = re.compile(r"[-+<>≤≥=~$€£¥ ]*\d[\d,. ]*[%$€£]?")


class Pooled:
    def __init__(self, sheets: Sequence[Sheet], name: str) -> None:
        self.name, self.paths = name, ", ".join(str(sheet.path) for sheet in sheets)
        self.parts = [(sheet, sheet.column(name)) for sheet in sheets]
        self.rows = sum(len(sheet.rows) for sheet in sheets)
        self.by_file = [column.numbers[~np.isnan(column.numbers)] for _, column in self.parts]
        self.numbers = np.concatenate(self.by_file)
        self.words: Counter[str] = Counter()
        for _, column in self.parts:
            self.words.update(_tally(column.codes, column.words))

    @property
    def whole(self) -> bool:
        return not self.words and bool((self.numbers == self.numbers.round()).all())

    @property
    def few(self) -> bool:
        """Whether it has a handful of values, which recur."""
        return len(np.unique(self.numbers)) + len(self.words) <= min(FEW_VALUES, max(2, self.rows / 2))

    @property
    def numeric(self) -> bool:
        """Also true of numbers with a few slips among them, which must be reported and not absorbed."""
        if len(self.words) > MAX_CATEGORIES and not _AMOUNT.fullmatch(next(iter(self.words))):
            return False
        words = {word: n for word, n in self.words.items() if value_key(word) not in MISSING_NUMBER}
        if not words:
            return len(self.numbers) > 0
        if self.few and min(words.values()) > 1 and not any(map(is_ambiguous, words)):
            return False
        strays = [n for word, n in words.items() if not _AMOUNT.fullmatch(word)]
        return len(strays) <= FEW_VALUES and 2 * sum(strays) < len(self.numbers) + sum(words.values())

    def checked_numbers(self, otherwise: str) -> Reals:
        for sheet, column in self.parts:
            numbers_of(sheet, column, otherwise)
        if not len(self.numbers) or np.abs(self.numbers).max() > 1e100:
            raise InputError(
                f"{self.paths}: column {self.name!r} holds no usable numbers; correct it{otherwise}"
            )
        return self.numbers

    def values(self) -> dict[str, int]:
        """How often each occurs, under its commonest spelling."""
        spellings: dict[str, Counter[str]] = defaultdict(Counter)
        for _, column in self.parts:
            for word, count in _tally(*column.as_words()).items():
                spellings[value_key(word)][word] += count
        ordered = (spellings[key] for key in sorted(spellings, key=natural_order))
        return {max(sorted(counts), key=counts.__getitem__): counts.total() for counts in ordered}

    @cached_property
    def tallies(self) -> list[Counter[str]]:
        """How often each file has each value, by value_key."""
        tallies = [Counter[str]() for _ in self.parts]
        for tally, (_, column) in zip(tallies, self.parts, strict=True):
            for word, count in _tally(*column.as_words()).items():
                tally[value_key(word)] += count
        return tallies

    def coded_apart(self) -> Path | None:
        """A file with several values, none of which any other file has: M and F among male and female."""
        having = {sheet.path: keys for (sheet, _), keys in zip(self.parts, self.tallies, strict=True)}
        files = Counter(key for keys in having.values() for key in keys)
        apart = (
            path
            for path, keys in having.items()
            if 1 < len(keys) < len(files) and all(files[key] == 1 for key in keys)
        )
        return next(apart, None)

    def check_placeholders(self, option: str) -> None:
        for code in placeholders.find(self.numbers):
            for sheet, column in self.parts:
                placeholders.refuse(sheet, column, code, f"give gtpd schema {option}")

    def check_units(self, option: str) -> None:
        """One file in grams among others in kilograms would set the scale for all."""
        spreads = {
            sheet.path: float(np.ptp(np.quantile(numbers, [0.1, 0.9])))
            for (sheet, _), numbers in zip(self.parts, self.by_file, strict=True)
            if len(self.parts) > 1
            and 2 * len(np.unique(numbers[:1000])) > max(FEW_VALUES, min(len(numbers), 100))
        }
        if spreads and 0 < UNLIKE_UNITS * min(spreads.values()) < max(spreads.values()):
            narrow, *_, wide = sorted(spreads, key=spreads.__getitem__)
            raise InputError(
                f"{wide}: column {self.name!r} varies {spreads[wide] / spreads[narrow]:.0f} times as much as "
                f"in {narrow}; convert them to one unit, or, if they are in one, give gtpd schema {option}"
            )

    def distinct_at_least(self) -> int:
        """Quick, where folding a million names would not be. No value has many spellings."""
        return len(np.unique(self.numbers)) + len(self.words) // 10


def _tally(codes: Codes, words: Sequence[str]) -> dict[str, int]:
    counts = np.bincount(codes[codes != NO_WORD], minlength=len(words))
    return {word: count for word, count in zip(words, counts.tolist(), strict=True) if count}

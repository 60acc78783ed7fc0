"""Classes that are really a slip, or another site's word for one that there is already."""

import re
from collections import Counter
from difflib import SequenceMatcher

import numpy as np

from gtpd.errors import InputError
from gtpd.schema import quoted, value_key
from gtpd.tabular.pooled import Pooled
from gtpd.tabular.sheet import Column, Sheet

# A slip is in at most this many rows, or one in a hundred, and far rarer than what was meant.
MOST_SLIPS, RARER = 2, 10
# A file that should have this many rows of a class does not lack it by chance.
EXPECTED_ROWS = 5
_ANSWERS = ({"yes", "y", "true", "positive", "pos", "1"}, {"no", "n", "false", "negative", "neg", "0"})
# Grades and types differ by one sign on purpose: T3, stage III, type B, AA-.
_GRADE = re.compile(r"\d|[+-]$|\b([ivx]+[abc]?|[a-e]+)$| .$")


def sorted_by(column: Column) -> bool:
    """Whether it has several classes, and each one's rows are together."""
    cells = np.nan_to_num(column.numbers) + 1j * column.codes
    return 0 < int(np.count_nonzero(np.diff(cells))) < len(np.unique(cells)) <= len(cells) / EXPECTED_ROWS


def check_classes(label: Pooled) -> None:
    tallies = label.tallies
    total = sum(tallies, Counter[str]())
    for (sheet, column), own in zip(label.parts, tallies, strict=True):
        others = total - own
        shared = [key for key in others if all(key in tally for tally in tallies if tally is not own)]
        lacked = [
            key
            for key in shared
            if key not in own and others[key] * own.total() >= EXPECTED_ROWS * others.total()
        ]
        for key in own:
            for meant, count in total.most_common():
                rare = total[key] <= min(max(MOST_SLIPS, count / 100), count / RARER)
                if (rare and _misspells(key, meant)) or (count >= total[key] and _same(key, meant, total)):
                    raise _fault(sheet, column, key, f"looks like another spelling of {quoted(meant)}")
            if lacked and len(own) > 1 < len(shared) and key not in others and own[key] >= EXPECTED_ROWS:
                problem = f"is in no other file, and they all have {quoted(lacked[0])}, which this one lacks"
                raise _fault(sheet, column, key, problem)


def lone_class(label: Pooled) -> str:
    """A remark on a class that only one file has, or only one row."""
    tallies = label.tallies
    total = sum(tallies, Counter[str]())
    lone = (
        f"has the class {quoted(key)} only in {sheet.path} (rows: {count:,}); check that it is one"
        for (sheet, _), own in zip(label.parts, tallies, strict=True)
        for key, count in own.items()
        if count == total[key] and (count == 1 or len(tallies) > 1)
    )
    return next(lone, "")


def _misspells(key: str, meant: str) -> bool:
    if _GRADE.search(key) and _GRADE.search(meant):
        return False
    # One letter apart, or two swapped. Short words that differ in a letter are different words.
    matched = sum(block.size for block in SequenceMatcher(None, key, meant).get_matching_blocks())
    near = max(len(key), len(meant)) - matched == 1
    return near and (len(key) != len(meant) or len(key) > 4 or sorted(key) == sorted(meant))


def _same(key: str, meant: str, classes: Counter[str]) -> bool:
    """Two ways to say yes, or no, in a label that says little else."""
    answers = sum(name in words for words in _ANSWERS for name in classes)
    return key != meant and answers >= len(classes) - 1 and any({key, meant} <= words for words in _ANSWERS)


def _fault(sheet: Sheet, column: Column, key: str, problem: str) -> InputError:
    codes, words = column.as_words()
    first = int(np.array([value_key(word) == key for word in words])[codes].argmax())
    return sheet.fault(
        column,
        first,
        f"{quoted(words[codes[first]])} {problem}; spell each class one way, or, if it is a class of its "
        "own, give gtpd schema --classification",
    )

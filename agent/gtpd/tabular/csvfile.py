"""CSV files as spreadsheets and databases export them."""

import csv
import io
from array import array
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gtpd.errors import InputError
from gtpd.limits import MAX_COLUMNS
from gtpd.schema import name_key, quoted, tidy
from gtpd.tabular.cells import ColumnBuilder, settle_marks
from gtpd.tabular.plausibility import TOTAL
from gtpd.tabular.sheet import Sheet, no_such_column

SEPARATORS = ",;\t|"
# The header is looked for in this much of the file.
HEAD_CHARACTERS, HEAD_ROWS = 1 << 21, 50
BATCH_CELLS, FEWEST_BATCH_ROWS = 10_000, 200
# A row of nothing else is empty, or a line drawn under the header.
FILLERS = " \t\r\n\xa0-"


class Header(NamedTuple):
    separator: str
    row: int
    cells: list[str]


def read_csv(path: Path, needed: Sequence[str], verbatim: Collection[str], *, others: bool) -> Sheet:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            head = file.read(HEAD_CHARACTERS) + file.readline(HEAD_CHARACTERS)
            header = _find_header(path, head, needed)
            builders = _builders(path, header, needed, verbatim, others=others)
            rows = _data_rows(path, chain(io.StringIO(head, newline=""), file), header)
            numbers = array("q")
            while batch := list(islice(rows, max(FEWEST_BATCH_ROWS, BATCH_CELLS // len(header.cells)))):
                numbers.extend(number for number, _ in batch)
                columns = list(zip(*(cells for _, cells in batch), strict=False))
                wanted = [columns[place] for place in builders]
                settle_marks(list(builders.values()), wanted, header.separator)
                for builder, cells in zip(builders.values(), wanted, strict=True):
                    builder.add(cells)
    except UnicodeDecodeError:
        raise InputError(f'{path}: not UTF-8 text; save it as "CSV UTF-8"') from None
    built = (builder.finish() for builder in builders.values())
    return Sheet(path, {name_key(column.name): column for column in built}, np.frombuffer(numbers, np.int64))


def _records(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    # Strict, or one stray quote would swallow the rows after it.
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)


def _find_header(path: Path, head: str, needed: Sequence[str]) -> Header:
    """We know some of the names, so neither the separator nor the end of a title has to be guessed."""
    candidates = []
    for separator in SEPARATORS:
        with suppress(csv.Error):
            for row, cells in enumerate(
                islice(_records(io.StringIO(head, newline=""), separator), HEAD_ROWS)
            ):
                candidates.append(Header(separator, row + 1, cells))
    widths = [sum(1 for cell in candidate.cells if cell.strip()) for candidate in candidates]
    if not any(widths):
        raise InputError(f"{path}: holds no table; export it again, with the columns' names in the first row")
    keys = set(map(name_key, needed))
    widest = dict.fromkeys(SEPARATORS, 0)
    for candidate, width in zip(candidates, widths, strict=True):
        widest[candidate.separator] = max(widest[candidate.separator], width)

    def likeness(pair: tuple[Header, int]) -> tuple[int, bool, int]:
        (separator, row, cells), width = pair
        found = keys.intersection(map(name_key, cells[: 2 * MAX_COLUMNS]))
        return len(found), 2 * width > max(2, widest[separator]), -row

    header, _ = max(zip(candidates, widths, strict=True), key=likeness)
    if len(header.cells) > MAX_COLUMNS:
        raise InputError(f"{path}: has more than the limit of {MAX_COLUMNS} columns; export fewer")
    present = set(map(name_key, header.cells))
    for name in needed:
        if name_key(name) not in present:
            others = [tidy(cell) for cell in header.cells if name_key(cell) not in keys]
            raise no_such_column(path, name, others or list(map(tidy, header.cells)))
    return header


def _builders(
    path: Path, header: Header, needed: Sequence[str], verbatim: Collection[str], *, others: bool
) -> dict[int, ColumnBuilder]:
    """By the column's place. One with no name is a row counter, or empty."""
    wanted, copied = set(map(name_key, needed)), set(map(name_key, verbatim))
    builders, places = {}, dict[str, int]()
    for place, cell in enumerate(header.cells):
        key = name_key(cell)
        if key and (others or key in wanted or key in copied):
            if places.setdefault(key, place) != place:
                raise InputError(
                    f"{path}: row {header.row}: columns {places[key] + 1} and {place + 1} are both named "
                    f"{quoted(tidy(cell))}; rename or remove one"
                )
            builders[place] = ColumnBuilder(tidy(cell), verbatim=key in copied)
    return builders


def _data_rows(path: Path, lines: Iterable[str], header: Header) -> Iterator[tuple[int, list[str]]]:
    number, width = header.row, max(place for place, cell in enumerate(header.cells, 1) if cell.strip())
    last, totals = (0, ""), 0
    try:
        for number, cells in enumerate(_records(lines, header.separator), 1):
            # Exports that were joined end to end repeat their header.
            if number <= header.row or not "".join(cells).strip(FILLERS) or cells == header.cells:
                continue
            # Empty cells at the end may come and go.
            if len(cells) != len(header.cells) and (len(cells) < width or "".join(cells[width:]).strip()):
                raise InputError(
                    f"{path}: row {number}, which starts with {quoted(cells[0])}, has {len(cells)} cells, "
                    f"and the header in row {header.row} names {width}; complete or remove the row, name "
                    f"every column, and quote any cell that holds {header.separator!r}"
                )
            last = number, cells[0]
            totals += bool(TOTAL.fullmatch(cells[0]))
            yield number, cells
    except csv.Error as error:
        raise InputError(f"{path}: row {number + 1}: {error}; check the quotes from there on") from None
    if totals <= 1 and TOTAL.fullmatch(last[1]):
        raise InputError(f"{path}: row {last[0]} holds totals, which would be taken for a case; remove it")

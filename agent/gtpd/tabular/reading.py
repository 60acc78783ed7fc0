"""Reads a table from a .csv or .npz file."""

import math
import zipfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gtpd.errors import InputError
from gtpd.limits import MAX_COLUMNS, MAX_TABLE_BYTES
from gtpd.schema import name_key, tidy
from gtpd.tabular.cells import ColumnBuilder, settle_marks
from gtpd.tabular.csvfile import read_csv
from gtpd.tabular.sheet import Column, Sheet, no_words


def read_sheet(
    path: Path, needed: Sequence[str], verbatim: Collection[str] = (), *, others: bool = False
) -> Sheet:
    """The `needed` columns, those of `verbatim` that it has, as text, and with `others` all the rest."""
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise InputError(
                f"{path}: larger than the limit of {MAX_TABLE_BYTES >> 30} GiB; export fewer rows"
            )
        if path.suffix.lower() == ".npz":
            sheet = read_npz(path, verbatim)
        else:
            sheet = read_csv(path, needed, verbatim, others=others)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; give the path of a .csv or .npz file") from None
    if not len(sheet.rows):
        raise InputError(f"{path}: has no rows of data; export it again")
    return sheet


def read_npz(path: Path, verbatim: Collection[str]) -> Sheet:
    """Each array is a column; one with more axes is flattened into several."""
    arrays = _arrays(path)
    lengths = {name: len(values) if values.ndim else 0 for name, values in arrays.items()}
    if len(set(lengths.values())) > 1:
        short, long = min(lengths, key=lengths.__getitem__), max(lengths, key=lengths.__getitem__)
        raise InputError(
            f"{path}: array {short!r} has {lengths[short]} rows and {long!r} has {lengths[long]}; "
            "save only arrays with an entry for each row"
        )
    if sum(math.prod(values.shape[1:]) for values in arrays.values()) > MAX_COLUMNS:
        raise InputError(f"{path}: has more than the limit of {MAX_COLUMNS} columns; save fewer")
    sheet = Sheet(path, {}, np.arange(1, 1 + max(lengths.values(), default=0)))
    copied = set(map(name_key, verbatim))
    for name, values in _flattened(arrays) if len(sheet.rows) else ():
        if name_key(name) in sheet.columns:
            raise InputError(f"{path}: two columns are named {name!r}; rename one of the arrays")
        column = _column(name, values, verbatim=name_key(name) in copied)
        if (infinite := np.isinf(column.numbers)).any():
            raise sheet.fault(column, int(infinite.argmax()), "is infinite; write NaN for a missing value")
        sheet.columns[name_key(name)] = column
    return sheet


def _arrays(path: Path) -> dict[str, NDArray[Any]]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_TABLE_BYTES:
                raise InputError(
                    f"{path}: unpacks to more than the limit of {MAX_TABLE_BYTES >> 30} GiB; save fewer rows"
                )
        with np.load(path, allow_pickle=False) as stored:
            return {tidy(name): np.asarray(stored[name]) for name in stored}
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path}: cannot be read ({error}); write it with numpy.savez, from arrays of numbers or of str"
        ) from None


def _flattened(arrays: dict[str, NDArray[Any]]) -> Iterator[tuple[str, NDArray[Any]]]:
    for name, values in arrays.items():
        columns = values.reshape(len(values), -1).T
        for place, column in enumerate(columns):
            yield name if len(columns) == 1 else f"{name}_{place}", column


def _column(name: str, values: NDArray[Any], *, verbatim: bool) -> Column:
    if values.dtype.kind in "iuf" and not verbatim:
        return Column(name, values.astype(np.float64), no_words(len(values)), [])
    texts = np.char.decode(values, errors="replace") if values.dtype.kind == "S" else values.astype(str)
    builder, cells = ColumnBuilder(name, verbatim=verbatim), texts.tolist()
    settle_marks([builder], [cells], ",")
    builder.add(cells)
    return builder.finish()

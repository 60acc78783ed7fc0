"""A sweep file spelt out: each cell, and its run for each seed."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import chdir
from dataclasses import dataclass
from functools import reduce
from itertools import combinations, product
from pathlib import Path
from typing import Any

import tomli_w

from gtpd.config import BadKeyError, fold_key, read_toml, validate
from gtpd.errors import InputError
from gtpd_lab.sweep.sweepfile import MAX_RUNS, SweepFile, Variant, dotted
from gtpd_orchestrator.overrides import apply_override
from gtpd_orchestrator.runfile import RunFile, parse_run

VARIANT = "variant"
Label = str | int | float


@dataclass(frozen=True, eq=False)
class Cell:
    # Its variant and its value of each grid key, as the sweep file wrote them.
    labels: dict[str, Label]
    runs: list[RunFile]


@dataclass(frozen=True)
class Sweep:
    path: Path
    file: SweepFile
    cells: list[Cell]

    @property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(key for cell in self.cells for key in cell.labels))

    def baseline_labels(self, cell: Cell) -> dict[str, Label] | None:
        """Those of the cell that `versus` compares this one with."""
        if self.file.versus in (None, cell.labels.get(VARIANT)):
            return None
        return {VARIANT: str(self.file.versus)} | {key: cell.labels[key] for key in self.file.shared_grid}


def describe(labels: Mapping[str, Label]) -> str:
    return ", ".join(f"{key} = {label}" for key, label in labels.items())


def source_of(path: Path, labels: Mapping[str, Label]) -> str:
    """How an error message names a cell."""
    return f"{path}, where {describe(labels)}" if labels else str(path)


def load_sweep(path: Path, overrides: Sequence[str] = (), seeds: int | None = None) -> Sweep:
    """`overrides` change the base, and `seeds` replaces the file's seeds with that many."""
    file = validate(SweepFile, read_toml(path), path)
    if not file.model_fields_set:
        raise InputError(f"{path}: the file is empty; give it a base and a [grid], or check the path")
    repeats = seeds or file.repeats
    variants: Sequence[Variant | None] = file.variant or [None]
    _check_size(path, file, repeats if isinstance(repeats, int) else len(repeats))
    if isinstance(file.base, str):
        base_path = path.parent / Path(file.base).expanduser()
        try:
            base, folder = read_toml(base_path), base_path.parent
        except InputError as error:
            raise InputError(f"{path}: base: {error}") from None
    else:
        base, folder = file.base, path.parent
    base = reduce(apply_override, overrides, base)
    pinned = {fold_key(override.partition("=")[0]): f"--set {override}" for override in overrides}
    if "seed" in pinned and not isinstance(repeats, int):
        raise InputError(
            f"{pinned['seed']}: {path} lists its own seeds; add --seeds N to count from this one"
        )

    cells = []
    for variant in variants:
        for labels, changes in _combinations(file, variant):
            source = source_of(path, labels)
            try:
                table = _changed(base, changes, pinned, path.parent)
            except BadKeyError as error:
                raise InputError(f"{source}: {error.key}: {error}") from None
            run = parse_run(table, (), source=source, folder=folder)
            chosen = range(run.seed, run.seed + repeats) if isinstance(repeats, int) else repeats
            validate(RunFile, {"seed": max(chosen)}, source)
            cells.append(Cell(labels, [run.model_copy(update={"seed": seed}) for seed in chosen]))
    return Sweep(path, file, cells)


def _check_size(path: Path, file: SweepFile, seeds: int) -> None:
    def size(grid: Mapping[str, list[Any]]) -> int:
        return math.prod(map(len, grid.values()))

    runs = seeds * size(file.shared_grid) * (sum(size(variant.grid) for variant in file.variant) or 1)
    if runs > MAX_RUNS:
        raise InputError(
            f"{path}: grid: its cells and seeds come to more than the limit of {MAX_RUNS:,} runs; "
            "list fewer values or seeds, or split the sweep"
        )


def _combinations(
    file: SweepFile, variant: Variant | None
) -> Iterator[tuple[dict[str, Label], list[tuple[str, Any]]]]:
    """Each cell's labels, and the keys that it changes."""
    axes = [*file.shared_grid.items(), *(variant.grid.items() if variant else ())]
    for values in product(*(values for _, values in axes)):
        chosen = [(key, value) for (key, _), value in zip(axes, values, strict=True)]
        labels = {key: _label(value) for key, value in chosen}
        if variant:
            yield {VARIANT: variant.name} | labels, [*variant.changes.items(), *chosen]
        else:
            yield labels, chosen


def _label(value: object) -> Label:
    if isinstance(value, dict) and value:
        return describe({key: _label(inner) for key, inner in value.items()})
    if isinstance(value, list):
        return f"[{'; '.join(str(_label(item)) for item in value)}]"
    return value if isinstance(value, Label) else str(value)


def _changed(
    base: dict[str, Any], changes: Iterable[tuple[str, Any]], pinned: Mapping[str, str], folder: Path
) -> dict[str, Any]:
    # A whole list of tables goes first, so that a key inside it is not lost.
    listed = sorted((pair for key, value in changes for pair in dotted({key: value})), key=_depth)
    _refuse_clashes([key for key, _ in listed], pinned)
    # Each change is made as if typed after --set in the sweep file's folder. That is what makes its paths
    # relative to the sweep file, while the base's stay relative to the base.
    with chdir(folder):
        for key, value in (entry for pair in listed for entry in _entries(*pair)):
            typed = "{}" if value == {} else tomli_w.dumps({"value": value}).removeprefix("value = ")
            override = f"{key}={typed}"
            try:
                base = apply_override(base, override)
            except InputError as error:
                raise BadKeyError(key, str(error).removeprefix(f"--set {override}: ")) from None
    return base


def _depth(change: tuple[str, Any]) -> int:
    return change[0].count(".")


def _entries(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """A list of tables is emptied and filled key by key, as --set takes no [[heading]]."""
    if not (isinstance(value, list) and value and all(isinstance(item, dict) for item in value)):
        yield key, value
        return
    yield key, []
    for number, table in enumerate(value):
        yield f"{key}.{number}", {}
        for pair in dotted(table, f"{key}.{number}."):
            yield from _entries(*pair)


def _refuse_clashes(keys: Sequence[str], pinned: Mapping[str, str]) -> None:
    """A value that another overwrites would leave a label or an option that says what was not run."""
    for one, other in combinations(keys, 2):
        if _same_key(one, other):
            raise BadKeyError(other, "the grid and the variant set this key twice; keep one")
    for key, option in product(keys, pinned):
        if _same_key(key, option) or option.startswith(f"{key}."):
            raise BadKeyError(key, f"the sweep sets this, so {pinned[option]} cannot; edit the sweep file")


def _same_key(one: str, other: str) -> bool:
    """`byzantine.attack` reaches every group, and so `byzantine.0.attack` too."""

    def general(key: str) -> str:
        return ".".join(part for part in key.split(".") if not part.isdecimal())

    return other in (one, general(one)) or one == general(other)

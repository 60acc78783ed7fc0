"""The sweep file. docs/sweeps.md describes every key."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from gtpd.config import BadKeyError, Section, fold_key, fold_keys, suggest
from gtpd.plan import Name, Seed

# Every run's metrics and curves are held in memory for the report. This is a day of one core on MNIST.
MAX_RUNS = 20_000
# No run file nests half as deep, or has half as many keys.
MAX_KEY_PARTS = 8
MAX_KEYS = 200


def dotted(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The values under their dotted keys, so that nested tables and quoted keys come to the same."""
    for key, value in table.items():
        path = prefix + ".".join(map(fold_key, key.split(".")))
        if path.count(".") >= MAX_KEY_PARTS:
            raise BadKeyError(path, "no run file has such a key; check it")
        if isinstance(value, dict):
            yield from dotted(value, f"{path}.")
        else:
            yield path, value


def _flat(table: object) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise ValueError("should be a table, written [like_this] with its keys below it")
    flat: dict[str, Any] = {}
    for key, value in dotted(table):
        if key in flat:
            raise BadKeyError(key, "this key is given twice; remove one")
        flat[key] = value
    if len(flat) > MAX_KEYS:
        raise ValueError(f"has more than the limit of {MAX_KEYS} keys; remove some")
    return flat


def _read_grid(table: object) -> dict[str, list[Any]]:
    grid = _flat(table)
    for key, values in grid.items():
        if not isinstance(values, list) or not values:
            raise BadKeyError(key, 'should list the values to try, as in [0.1, 0.5] or ["gt", "gossip"]')
        if len(set(map(repr, values))) < len(values):
            raise BadKeyError(key, "a value is given twice; remove one")
    return grid


def _read_base(base: object) -> object:
    if not isinstance(base, dict) and not (isinstance(base, str) and base.isprintable()):
        raise ValueError('should be the path of a run file, as "run.toml", or a [base] table')
    return base


def _read_seeds(seeds: object) -> object:
    if type(seeds) is int and seeds >= 1:
        return seeds
    if not isinstance(seeds, list) or {type(seed) for seed in seeds} != {int} or min(seeds) < 0:
        raise ValueError("should be how many to run, as in 5, or the seeds themselves, as in [0, 1, 2]")
    if len(set(seeds)) < len(seeds):
        raise ValueError("a seed is given twice, which would narrow the intervals; remove one")
    return seeds


Grid = Annotated[dict[str, list[Any]], BeforeValidator(_read_grid)]


class Variant(Section):
    """Changes that belong together. Any key but `name` and `grid` is a run file's."""

    name: Name
    grid: Grid = Field(default_factory=dict)
    changes: dict[str, Any] = Field(default_factory=dict)


def _read_variant(table: object) -> object:
    if not isinstance(table, dict):
        return table
    table = fold_keys(table)
    own = {key: table.pop(key) for key in ("name", "grid") if key in table}
    return own | {"changes": _flat(table)}


class SweepFile(Section):
    title: Name | None = None
    base: Annotated[str | dict[str, Any], BeforeValidator(_read_base)] = Field(default_factory=dict)
    seeds: Annotated[int | list[Seed] | None, BeforeValidator(_read_seeds)] = None
    grid: Grid = Field(default_factory=dict)
    variant: list[Annotated[Variant, BeforeValidator(_read_variant)]] = Field(default_factory=list)
    versus: str | None = None
    accuracy_curves: bool = False

    @property
    def shared_grid(self) -> dict[str, list[Any]]:
        """Seeds are repeats of a cell, wherever they are written, and never an axis."""
        return {key: values for key, values in self.grid.items() if key != "seed"}

    @property
    def repeats(self) -> int | Sequence[int]:
        """The seeds, or how many."""
        return self.seeds or self.grid.get("seed") or 1

    @model_validator(mode="after")
    def _check_seeds(self) -> Self:
        if "seed" in self.grid:
            if self.seeds:
                raise BadKeyError("grid.seed", "give either this or seeds, not both")
            try:
                _read_seeds(self.grid["seed"])
            except ValueError:
                raise BadKeyError("grid.seed", "should list whole numbers, as in [0, 1, 2]") from None
        return self

    @model_validator(mode="after")
    def _check_variants(self) -> Self:
        named: dict[str, Variant] = {}
        for number, variant in enumerate(self.variant):
            if named.setdefault(variant.name, variant) is not variant:
                raise BadKeyError(f"variant[{number}].name", f"{variant.name!r} is given twice; change one")
            if "seed" in variant.changes | variant.grid:
                raise BadKeyError(f"variant[{number}].seed", "all variants share their seeds; use seeds")
        if self.versus is not None:
            plain = [name for name, variant in named.items() if not variant.grid]
            if self.versus not in plain:
                fix = suggest(self.versus, plain) if plain else "add one, or remove the key"
                raise BadKeyError("versus", f"should name a [[variant]] with no grid of its own; {fix}")
        return self

"""Each aggregator's name and what it needs of n and f. Free of numpy and torch."""

from math import comb
from typing import NamedTuple

# An exhaustive search holds n numbers for each subset.
MAX_SUBSET_CELLS = 5_000_000
BUCKET_SIZE = 2


class Aggregator(NamedTuple):
    kernel: str
    spare: int = 1  # it needs n ≥ 2f + spare
    exhaustive: bool = False


AGGREGATORS = {
    "mean": Aggregator("coordinates:mean"),
    "median": Aggregator("coordinates:median"),
    "trimmed-mean": Aggregator("coordinates:trimmed_mean"),
    "median-of-means": Aggregator("coordinates:median_of_means"),
    "meamed": Aggregator("coordinates:meamed"),
    "krum": Aggregator("selection:krum", spare=3),
    "multi-krum": Aggregator("selection:multi_krum", spare=3),
    "smea": Aggregator("selection:smea", exhaustive=True),
    "mda": Aggregator("selection:mda", exhaustive=True),
    "geometric-median": Aggregator("geometry:geometric_median"),
    "centered-clipping": Aggregator("geometry:centered_clipping"),
    "caf": Aggregator("geometry:caf"),
}
PRE_AGGREGATORS = {"nnm": "mixing:nnm", "bucketing": "mixing:bucketing", "arc": "mixing:arc"}


class Pipeline(NamedTuple):
    """An aggregator, and the pre-aggregator that runs before it."""

    aggregator: str
    before: str | None = None

    def least_vectors(self, f: int) -> int:
        return (2 * f + AGGREGATORS[self.aggregator].spare - 1) * self._bucket + 1

    def most_faulty(self, n: int) -> int:
        """The largest f that n vectors tolerate."""
        return max(0, (self._rows(n) - AGGREGATORS[self.aggregator].spare) // 2)

    def check(self, n: int, f: int) -> None:
        """Raises ValueError, with a message that continues a sentence about the aggregator."""
        if n < self.least_vectors(f):
            raise ValueError(f"needs at least {self.least_vectors(f)} vectors for f = {f}, not {n}")
        if not self._searchable(n, f):
            most = next(fewer for fewer in range(f) if not self._searchable(n, fewer + 1))
            raise ValueError(
                f"searches at most {MAX_SUBSET_CELLS // self._rows(n):,} subsets of {self._rows(n)} "
                f"vectors, which allows f = {most}, not {f} (caf has no such limit)"
            )

    @property
    def _bucket(self) -> int:
        return BUCKET_SIZE if self.before == "bucketing" else 1

    def _rows(self, n: int) -> int:
        return -(-n // self._bucket)

    def _searchable(self, n: int, f: int) -> bool:
        rows = self._rows(n)
        return not (f and AGGREGATORS[self.aggregator].exhaustive) or rows * comb(rows, f) <= MAX_SUBSET_CELLS

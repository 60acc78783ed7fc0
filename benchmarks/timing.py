"""Times two sides in turn, each in a process and an environment of its own. It needs only the standard
library, because the peers' Python runs it too."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Any

ROOT = Path(__file__).parents[1]
# A call is repeated until this much CPU has gone, so that the clock's grain does not matter.
SHORTEST_SECONDS = 0.03
ENVIRONMENT = os.environ | {
    # The peers run our tasks too, so they must find gtpd.
    "PYTHONPATH": os.pathsep.join(str(ROOT / folder) for folder in ("", "agent", "orchestrator", "lab")),
    "PYTHONDONTWRITEBYTECODE": "",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
}
# Calls the function of this name, with these arguments, in another process.
Side = Callable[..., Any]


def cpu_seconds(call: Callable[[], object]) -> float:
    """Of one call. A short one is first run once to warm it."""
    calls, spent = 0, 0.0
    while spent < SHORTEST_SECONDS:
        batch, began = max(1, calls), time.process_time()
        for _ in range(batch):
            call()
        calls, spent = calls + batch, spent + (took := time.process_time() - began)
    return took / batch


@contextmanager
def side(python: Path | str, module: str) -> Iterator[Side]:
    command = [python, "-m", "benchmarks.timing", module]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=ENVIRONMENT, text=True) as process:

        def call(*request: object) -> Any:
            assert process.stdin
            assert process.stdout
            print(json.dumps(request), file=process.stdin, flush=True)
            if not (answer := process.stdout.readline()):
                raise SystemExit(f"{module} ended; its error is above")
            return json.loads(answer)

        yield call


def spread(values: Sequence[float], digits: int = 1) -> str:
    return f"{median(values):.{digits}f} ({min(values):.{digits}f}–{max(values):.{digits}f})"


def ratio(numerators: Sequence[float], denominators: Sequence[float], digits: int = 1) -> str:
    """The median of each turn's own ratio, then the lowest and the highest."""
    return spread([one / other for one, other in zip(numerators, denominators, strict=True)], digits)


def milliseconds(seconds: Sequence[float]) -> str:
    value = 1000 * median(seconds)
    return f"{value:.3g}" if value < 100 else f"{value:,.0f}"


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def table(title: str, columns: Iterable[str]) -> None:
    print(f"\n## {title}\n")
    row(*(columns := list(columns)))
    print("|---" * len(columns) + "|")


if __name__ == "__main__":
    answers, sys.stdout = sys.stdout, sys.stderr
    served = import_module(sys.argv[1])
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps(getattr(served, name)(*arguments)), file=answers, flush=True)

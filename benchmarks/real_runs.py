"""`gtpd run` on the demo and on MNIST, from start to end."""

import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.real_round import gtpd_run
from benchmarks.timing import ROOT, row, table


def _measure(label: str, *arguments: str | Path) -> None:
    with TemporaryDirectory() as folder:
        out, began = Path(folder, "out"), time.monotonic()
        memory = gtpd_run(out, *arguments)
        seconds, summary = time.monotonic() - began, json.loads((out / "summary.json").read_text())
    row(
        label,
        f"{seconds:.0f} s",
        f"{summary['accuracy']['worst']:.1%}",
        f"{summary['rounds_per_second']:.0f}",
        f"{1000 * summary['cpu_seconds_per_round']:.0f} ms",
        f"{memory / 1e6:.0f} MB",
    )


def run(mnist: Path) -> None:
    speeds = ("rounds/s", "CPU per round, all agents", "one agent's peak memory")
    table("Real runs", ("run", "whole command", "worst honest accuracy", *speeds))
    _measure("the demo")
    for rule in ("gt-pd-c", "gt-pd-a", "gt-pd-l", "gt"):
        settings = (f"--set=task.data_dir={mnist}", f"--set=rule.name={rule}")
        _measure(f"MNIST, `{rule}`", ROOT / "examples" / "mnist.toml", *settings)

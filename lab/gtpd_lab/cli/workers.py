"""What the commands that share simulations out among processes have in common."""

import os
import signal
from typing import Annotated

import typer

Workers = Annotated[
    int | None, typer.Option(min=1, help="Runs at a time. [default: one per core]", metavar="N")
]


def prepare_for_workers() -> None:
    """Call before numpy is imported."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # The cores go to the workers.
    os.environ["OMP_NUM_THREADS"] = "1"

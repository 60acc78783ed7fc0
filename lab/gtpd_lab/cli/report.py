"""`gtpd report`."""

from pathlib import Path
from typing import Annotated

import typer


def report(
    folders: Annotated[
        list[Path],
        typer.Argument(
            help="Each site's state folder, or its plan.json and history.jsonl.", metavar="DIR..."
        ),
    ],
    out: Annotated[Path, typer.Option(help="The page to write.", metavar="FILE")] = Path("report.html"),
) -> None:
    """Make one report from the folders that sites hand in."""
    from gtpd_lab.merge_results import gather
    from gtpd_lab.results import write_gathered

    write_gathered(gather(folders), out)

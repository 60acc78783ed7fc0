"""A run on tables that are all on this machine, which therefore needs no schema in its file."""

import sys
from functools import cache
from pathlib import Path

from gtpd.errors import InputError
from gtpd.schema import Number
from gtpd.tabular.dataset import load_local_dataset
from gtpd.tabular.drafting import Choices, Draft, draft_schema, remarks
from gtpd.tasks.settings import TABLE
from gtpd_orchestrator.federation import Federation
from gtpd_orchestrator.runfile import RunFile


def table_paths(run: RunFile) -> list[Path]:
    """Each agent's table."""
    if run.task.data == TABLE:
        raise InputError('task.data: this key is missing; name the tables, as in data = "sites/{agent}.csv"')
    paths = [run.sources(agent).data or Path() for agent in range(run.network.size)]
    for path in paths:
        if not path.exists():
            found = ", ".join(run.task.sites()[:8])
            fix = f"name the agents after the tables that there are ({found}) in network.names"
            raise InputError(f"task.data: {path} does not exist; {fix if found else 'check the path'}")
    return paths


def with_columns(run: RunFile, *, verbose: bool = False) -> RunFile:
    """With the columns that `gtpd schema` would draft from all its tables, if it needs and lacks them."""
    if not run.task.is_table:
        return run
    paths = tuple(dict.fromkeys(table_paths(run)))
    if run.task.columns:
        return run
    draft = _drafted(paths, str(run.task.label))
    if verbose:
        for remark in remarks(draft):
            print(f"note: {remark}", file=sys.stderr)
        if draft.remarks:
            print("note: to decide otherwise, add the output of gtpd schema to the run file", file=sys.stderr)
    return run.model_copy(update={"task": run.task.model_copy(update={"columns": draft.columns})})


@cache
def _drafted(paths: tuple[Path, ...], label: str) -> Draft:
    return draft_schema(paths, label, Choices())


def check_tables(federation: Federation) -> None:
    """Reads every table now, so that a fault is reported once, and before anything starts."""
    paths = table_paths(federation.run)
    datasets = {path: load_local_dataset(federation.plan(agent), path) for agent, path in enumerate(paths)}
    for path, dataset in datasets.items():
        for remark in dataset.table.remarks:
            print(f"note: {path}: {remark}", file=sys.stderr)


def refuse_regression(run: RunFile) -> None:
    if run.task.is_table and isinstance(run.task.table().target, Number):
        raise InputError(
            f"task.label: runs are compared by accuracy here, and {run.task.label!r} is an amount; use "
            "gtpd simulate with --set, whose summary has r2 and rmse"
        )

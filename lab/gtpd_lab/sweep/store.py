"""Finished runs on disk, each named by a hash of all that decides its result, so that none is ever stale."""

import hashlib
import json
from functools import cache
from importlib.metadata import version
from pathlib import Path

from pydantic import ValidationError

import gtpd
import gtpd_lab
import gtpd_orchestrator
from gtpd.errors import InputError
from gtpd.plugins import is_plugin, parse_factory, parse_plugin
from gtpd.tasks.datasets import load_dataset
from gtpd_lab.drafts import refuse_amounts, with_columns
from gtpd_lab.sweep import trial
from gtpd_orchestrator.runfile import RunFile

# They draw the graph, the shards and the batches, and do the arithmetic.
LIBRARIES = ("networkx", "numpy", "torch")
# These only arrange and present results.
BYSTANDERS = ("commands", "report", "sweep")


def trial_path(out: Path, run: RunFile, accuracy_curve: bool) -> Path:
    # Data and plug-ins are known by content, so that an edit is a change and a move is not.
    run = with_columns(run)
    refuse_amounts(run)
    settings = run.model_dump(mode="json")
    settings["task"] = run.task.shared().model_dump(mode="json")
    settings["rule"]["name"] = _by_content(run.rule.name)
    for group in settings["byzantine"]:
        group["attack"] = _by_content(group["attack"])
    facts = [settings, accuracy_curve, _task_digests(run), _code_digest()]
    name = hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:32]
    return out / "runs" / f"{name}.json"


def read_trial(path: Path) -> trial.Trial | None:
    """None if it is absent or damaged: either way, the run is done again."""
    try:
        return trial.Trial.model_validate_json(path.read_bytes())
    except (OSError, ValidationError):
        return None


def _by_content(name: str) -> str:
    if not is_plugin(name):
        return name
    plugin = parse_plugin(name)
    return f"{plugin.digest()}:{plugin.class_name}"


def _task_digests(run: RunFile) -> list[str]:
    task = run.task
    if not task.factory and not task.is_table:
        return [_data_digest(task.data, task.data_dir)]
    paths = (run.sources(agent).data for agent in range(run.network.size))
    digests = [_content_digest(path) for path in paths if path]
    if task.factory:
        file, function = parse_factory(task.factory)
        digests += [_content_digest(file), function]
    return digests


@cache
def _content_digest(path: Path) -> str:
    """Of a file, or of all that a folder holds."""
    if path.is_dir():
        entries = [(entry.name, _content_digest(entry)) for entry in sorted(path.iterdir())]
        return hashlib.sha256(json.dumps(entries).encode()).hexdigest()
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None


@cache
def _data_digest(name: str, folder: Path | None) -> str:
    dataset, digest = load_dataset(name, folder), hashlib.sha256()
    for examples in (dataset.train, dataset.test):
        digest.update(examples.images.tobytes())
        digest.update(examples.labels.tobytes())
    return digest.hexdigest()


@cache
def _code_digest() -> str:
    """Of the source, as a researcher edits a rule without raising our version."""
    files = [Path(trial.__file__)]
    for package in (gtpd, gtpd_orchestrator, gtpd_lab):
        root = Path(package.__path__[0])
        found = sorted(root.rglob("*.py"))
        files += [file for file in found if file.relative_to(root).parts[0] not in BYSTANDERS]
    digest = hashlib.sha256(" ".join(map(version, LIBRARIES)).encode())
    for file in files:
        digest.update(file.read_bytes())
    return digest.hexdigest()

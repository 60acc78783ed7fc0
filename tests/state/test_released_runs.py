"""Runs that release 0.1 stopped or finished must carry on in every later release.

Their run files name no rule, and they were started under gt-pd-a. Never regenerate them.
"""

import json
import shutil
from pathlib import Path
from statistics import fmean

import pytest
from safetensors.numpy import load_file

from tests.commands import gtpd

RUNS = Path(__file__).with_name("format-1") / "runs"


def read(path):
    return json.loads(path.read_text())


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def agents(run):
    folders = sorted((run / "out" / "agents").iterdir())
    assert len(folders) >= 3
    return folders


def carry_on(run, *arguments):
    gtpd("run", run / "run.toml", "--out", run / "out", *arguments)
    return read(run / "out" / "summary.json")


def check_carried_on(released, run, summary, rounds):
    assert (summary["rule"], summary["rounds"], summary["unfinished"]) == ("gt-pd-a", rounds, [])
    assert summary["accuracy"]["worst"] > 0.88
    last_losses, next_losses = [], []
    for old, new in zip(agents(released), agents(run), strict=True):
        resumed = [event["round"] for event in lines(new / "agent.log") if event["event"] == "resuming"]
        assert resumed == [read(old / "status.json")["round"] + 1]
        status = read(new / "status.json")
        assert (status["rule"], status["phase"], status["round"]) == ("gt-pd-a", "finished", rounds)
        before, after = lines(old / "history.jsonl"), lines(new / "history.jsonl")
        assert after[: len(before)] == before
        assert after[-1]["round"] == rounds
        assert load_file(new / "model" / "model.safetensors")
        last_losses.append(before[-1]["metrics"]["test_loss"])
        next_losses.append(after[len(before)]["metrics"]["test_loss"])
    # A model that had been reset would be far worse ten rounds later.
    assert fmean(next_losses) < 1.1 * fmean(last_losses)


def figures(tree, path=()):
    """Every leaf by its path, so that a later summary may hold more."""
    if not tree or not isinstance(tree, dict | list):
        return {path: tree}
    branches = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return {at: leaf for key, branch in branches for at, leaf in figures(branch, (*path, key)).items()}


def models(run):
    return [(agent / "model" / "model.safetensors").read_bytes() for agent in agents(run)]


@pytest.mark.parametrize("name", ["stopped-built-in", "stopped-table", "stopped-factory"])
def test_a_stopped_run_resumes_under_the_rule_it_began_with(name, tmp_path):
    run = shutil.copytree(RUNS / name, tmp_path / name)
    check_carried_on(RUNS / name, run, carry_on(run), rounds=80)


def test_a_finished_run_is_reported_again_and_left_as_it_was(tmp_path):
    released = RUNS / "finished"
    run = shutil.copytree(released, tmp_path / "run", ignore=shutil.ignore_patterns("summary.json"))
    now, then = figures(carry_on(run)), figures(read(released / "out" / "summary.json"))
    for path, figure in then.items():
        assert now[path] == (pytest.approx(figure) if isinstance(figure, float) else figure), path
    assert models(run) == models(released)
    assert (run / "out" / "report.html").is_file()


def test_a_finished_run_trains_on_with_more_rounds(tmp_path):
    released = RUNS / "finished"
    run = shutil.copytree(released, tmp_path / "run")
    check_carried_on(released, run, carry_on(run, "--set", "rounds=60"), rounds=60)
    assert all(new != old for new, old in zip(models(run), models(released), strict=True))

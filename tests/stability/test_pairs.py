import math
from pathlib import Path

import pytest

from gtpd.errors import InputError
from gtpd.tasks.datasets import Examples, load_dataset
from gtpd.training.builtin import shard_rows
from gtpd_lab.stability.comparison import REFERENCE_RULE, load_comparison
from gtpd_lab.stability.pairs import choose_change, measure_pair
from gtpd_orchestrator.federation import lay_out
from gtpd_orchestrator.runfile import parse_run
from tests.commands import run_file

TABLE = {"rounds": 6, "network": {"agents": 5}, "task": {"batch_size": 256}, "byzantine": [{"count": 1}]}


def run(*overrides):
    return parse_run(TABLE, overrides, source="run.toml", folder=Path())


def test_one_sample_moves_the_loss_and_the_shared_data_are_left_as_they_were():
    first = measure_pair(run())
    assert first["measured"] > first["typical"] > 0
    assert first["distance"] > 0
    assert measure_pair(run()) == first


def test_the_runs_of_a_pair_differ_in_nothing_but_the_sample(monkeypatch):
    noisy = run("byzantine.attack=gaussian", "simulation.frame_loss=0.2")
    dataset = load_dataset("digits", noisy.task.data_dir)
    change = choose_change(lay_out(noisy), dataset)
    images = dataset.test.images.copy()
    images[change.held_out_row] = dataset.train.images[change.row]
    monkeypatch.setitem(vars(dataset), "test", Examples(images, dataset.test.labels))
    found = measure_pair(noisy)
    assert found["measured"] == found["distance"] == 0


def test_the_changed_sample_is_an_honest_agents_and_the_same_for_every_rule():
    federation, dataset = lay_out(run()), load_dataset("digits")
    change = choose_change(federation, dataset)
    assert change.agent in federation.honest
    assert change.row in shard_rows(federation.plan(change.agent), dataset)
    assert dataset.test.labels[change.held_out_row] != dataset.train.labels[change.row]
    assert choose_change(lay_out(run("rule.name=server")), dataset) == change


def test_a_pair_that_diverges_has_no_metric():
    found = measure_pair(run("rule.name=gossip", "rule.step_size=1e30"))
    assert found["diverged"]
    assert math.isnan(found["measured"])


def test_other_rules_keep_the_step_size_and_not_the_files_own_constants(tmp_path):
    rule = {"name": "gt-pd-l", "tau": 0.5, "step_size": 0.7}
    path = run_file(tmp_path, **TABLE, seed=4, rule=rule, simulation={"frame_loss": 0.1})
    runs = load_comparison(path, (), ["median", "gt-pd-l"], 2).runs
    assert list(runs) == ["gt-pd-l", "median", REFERENCE_RULE]
    assert [(each.seed, each.rule.step_size) for each in runs["median"]] == [(4, 0.7), (5, 0.7)]
    assert runs["gt-pd-l"][0].rule.tau == 0.5
    assert [each[0].simulation.frame_loss for each in runs.values()] == [0.1, 0.1, 0]
    with pytest.raises(InputError, match=r"--rule medain.*median"):
        load_comparison(path, (), ["medain"], 2)


def test_smea_is_left_out_with_the_reason_where_it_cannot_run(tmp_path):
    comparison = load_comparison(
        run_file(tmp_path, network={"agents": 60}, byzantine=[{"count": 20}]), (), (), 1
    )
    assert REFERENCE_RULE not in comparison.runs
    assert "subsets" in comparison.cautions[0]

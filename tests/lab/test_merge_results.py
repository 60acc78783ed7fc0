import json
import math
from dataclasses import replace

import pytest

from gtpd.config import save_document
from gtpd.errors import InputError
from gtpd.state.folder import StateFolder
from gtpd.state.history import append_record
from gtpd_lab.merge_results import merge_results
from gtpd_lab.outcome import Outcome, summarise, total
from gtpd_lab.report.page import render
from gtpd_lab.report.words import cautions, standing
from gtpd_lab.results import announce, write_merged
from gtpd_lab.simulation.engine import simulate
from tests.lab.runs import federation

NAMES = ["north", "<script>", "south", "east", "west"]


def attacked(*changes):
    run = federation(
        "rounds=40",
        "network.agents=5",
        f"network.names={json.dumps(NAMES)}",
        "byzantine.agents=[4]",
        *changes,
    )
    return Outcome(run, simulate(run).histories, {})


@pytest.fixture(scope="module")
def outcome():
    return attacked("rule.name=gt-pd-a")


@pytest.fixture(scope="module")
def voted():
    return attacked("byzantine.attack=gaussian", "task.split=iid")


def hand_in(folder, outcome, agent, run="run", **changes):
    state = StateFolder(folder)
    save_document(state.plan, outcome.federation.plan(agent, run))
    for record in outcome.histories[agent]:
        append_record(state.history, record.model_copy(update=changes))
    return folder


def test_sites_folders_show_who_was_distrusted_and_who_is_missing(tmp_path, outcome, capsys):
    merged = merge_results([hand_in(tmp_path / str(agent), outcome, agent) for agent in (2, 0, 1)])
    assert merged.metrics == {agent: outcome.metrics[agent] for agent in range(3)}
    write_merged(merged, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "3 of 5 sites reported. They distrusted west." in page
    assert "no figures were handed in for east and west" in capsys.readouterr().err
    assert "<script>" not in page
    assert "Tracking error" not in page


def test_one_site_s_lies_condemn_nobody_and_break_nothing(tmp_path, outcome):
    edge = outcome.histories[0][-1].edges[1]
    lies = {"edges": {1: edge.model_copy(update={"weight": 0}), 4: edge}, "decision_sketch": [math.inf]}
    folders = [hand_in(tmp_path / str(n), outcome, n, **(lies if n == 0 else {})) for n in range(4)]
    assert "4 of 5 sites reported. They distrusted west." in render(merge_results(folders))


def test_sites_that_hold_one_model_are_reported_with_their_shares(tmp_path, voted, capsys):
    merged = merge_results([hand_in(tmp_path / str(agent), voted, agent) for agent in range(4)])
    write_merged(merged, tmp_path / "report.html", tmp_path / "summary.json")
    summary, printed = json.loads((tmp_path / "summary.json").read_text()), capsys.readouterr()
    for key in ("model_digest", "bytes_sent"):
        assert summary[key] == summarise(voted)[key]
    assert (summary["discounted"], summary["signed_by"]) == ([4], [])
    assert summary["agents"][4]["share"] < 0.01
    assert "All 4 reporting sites end with one model." in printed.out
    assert "No signed model was handed in" in printed.out
    assert "the data of west" in printed.err
    assert "<script>" not in (tmp_path / "report.html").read_text()


def test_one_site_cannot_move_the_shares_or_put_another_out_and_its_other_model_shows(tmp_path, voted):
    lies = {"shares": {0: 1, 1: 0, 4: 9}, "out": [1], "model_digest": "0" * 64}
    merged = merge_results(
        [hand_in(tmp_path / str(n), voted, n, **(lies if n == 0 else {})) for n in range(4)]
    )
    assert merged.shares == pytest.approx(voted.shares)
    assert (merged.model_digest, standing(merged, 1)) == (None, "")
    page = render(merged)
    assert "do not all hold one model" in page
    assert "&lt;script&gt; signed two updates for one round, according to north" in page


def test_a_site_whose_edge_is_kept_but_which_has_no_weight_is_called_discounted(voted):
    def slighted(record):
        return record.model_copy(update={"shares": record.shares | {2: 0.01 * record.shares[2]}})

    changed = replace(voted, histories={n: list(map(slighted, each)) for n, each in voted.histories.items()})
    assert total(changed.second_half, [2]).kept_share > 0.9
    assert standing(changed, 2) == "discounted"
    assert "the data of south, who did not attack, was discounted" in render(changed)


def test_a_site_that_was_hardly_heard_is_named(voted):
    def without_north(record):
        edges = {
            n: edge.model_copy(update={"heard": 0}) if n == 0 else edge for n, edge in record.edges.items()
        }
        return record.model_copy(update={"edges": edges})

    histories = {agent: list(map(without_north, history)) for agent, history in voted.histories.items()}
    assert "north was not heard in 100% of the rounds" in " ".join(
        cautions(replace(voted, histories=histories))
    )
    assert "not heard" not in " ".join(cautions(voted))


def test_a_run_that_could_not_agree_or_caught_a_liar_says_so(voted):
    unsigned = {
        n: [r.model_copy(update={"model_digest": None}) for r in h] for n, h in voted.histories.items()
    }
    assert "did not agree on one model" in render(replace(voted, histories=unsigned))
    caught = attacked("byzantine.attack=equivocate")
    assert (summarise(caught)["out"], standing(caught, 4)) == ([4], "out")
    [caution] = [each for each in cautions(caught) if "west" in each or "attackers" in each]
    assert caution.startswith("west signed two updates for one round, and is out")


@pytest.mark.parametrize(
    "lie",
    [
        {"shares": {9: 1}},
        {"shares": {1: math.nan}},
        {"out": [9]},
        {"model_digest": "\x1b"},
        {"bytes_sent": -1},
    ],
)
def test_figures_that_no_agent_writes_are_refused(tmp_path, voted, lie):
    with pytest.raises(InputError, match="does not fit"):
        merge_results([hand_in(tmp_path, voted, 0, **lie)])


def test_folders_that_do_not_belong_together_are_refused(tmp_path, outcome):
    first = hand_in(tmp_path / "first", outcome, 0)
    for message, other in {
        "different runs": hand_in(tmp_path / "a", outcome, 1, run="another"),
        "both hold agent 0": hand_in(tmp_path / "b", outcome, 0),
        "does not fit": hand_in(tmp_path / "c", outcome, 1, round=41),
        "holds no plan": tmp_path,
    }.items():
        with pytest.raises(InputError, match=message):
            merge_results([first, other])
    with pytest.raises(InputError, match="is no report"):
        write_merged(merge_results([first]), first / "plan.json")


def measuring(outcome, metrics):
    histories = {
        agent: [record.model_copy(update={"metrics": metrics}) for record in history]
        for agent, history in outcome.histories.items()
    }
    return replace(outcome, histories=histories)


@pytest.mark.parametrize(
    ("metrics", "doubt"),
    [
        ({"accuracy": 0.95, "baseline_accuracy": 0.95, "alone_accuracy": 0.95}, "no more accurate than"),
        ({"rmse": 2.0, "baseline_rmse": 2.0, "alone_rmse": 2.0}, "no better than"),
        ({"rmse": 1.5, "baseline_rmse": 2.0, "alone_rmse": 1.0}, "did better alone"),
    ],
)
def test_a_model_that_gains_nothing_is_not_left_to_look_good(outcome, metrics, doubt):
    [caution] = cautions(measuring(outcome, metrics))
    assert doubt in caution


@pytest.mark.parametrize("metrics", [{}, {"<b>perplexity": -12.5}])
def test_a_task_may_measure_anything_or_nothing(tmp_path, outcome, metrics, capsys):
    changed = measuring(outcome, metrics)
    assert math.isnan(summarise(changed)["accuracy"]["worst"])
    assert {name: spread["mean"] for name, spread in summarise(changed)["metrics"].items()} == metrics
    announce([changed], tmp_path)
    page = render(changed)
    assert "ccuracy" not in page + capsys.readouterr().out
    assert ("&lt;b&gt;perplexity" in page) == bool(metrics)

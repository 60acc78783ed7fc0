"""`gtpd run`, as a user types it."""

import json
import os
import pty
import shutil
import signal
import stat
from contextlib import suppress

import psutil
import pytest
import safetensors.torch
import torch

from gtpd.state.folder import StateFolder
from gtpd.state.status import read_status
from gtpd.tasks.datasets import load_dataset
from gtpd.tasks.models import make_model
from tests.commands import gtpd, refusal, run_file, started
from tests.tasks.idx_files import write_dataset
from tests.testbed import until

SMALL = {"network": {"agents": 4}, "rule": {"step_size": 0.5}, "byzantine": [{"agents": [3]}]}


def summary_of(out):
    return json.loads((out / "summary.json").read_text(), parse_constant=pytest.fail)


def reached(out, round):
    until(lambda: (status := read_status(StateFolder(out / "agents" / "0"))) and status.round >= round)


def group_of(leader):
    found = []
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            if os.getpgid(process.pid) == leader.pid and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def test_the_demo_beats_two_attackers_where_the_undefended_rule_collapses(tmp_path):
    # Half the demo's rounds; tests/heavy runs it whole.
    output = gtpd("run", "--out", tmp_path, "--set", "rounds=150").stdout
    default, paper, undefended = (summary_of(tmp_path / name) for name in (".", "gt-pd-l", "gt"))
    assert (default["rule"], len(default["agents"]), len(default["byzantine"])) == ("gt-pd-c", 10, 2)
    assert default["accuracy"]["worst"] >= 0.9
    assert paper["accuracy"]["worst"] > 0.85 > 0.3 > undefended["accuracy"]["mean"]
    assert default["edges_kept"]["honest"] > 0.9
    assert default["edge_weight"]["byzantine"] < 0.1
    assert set(default["byzantine"]) <= set(default["discounted"])
    assert len(default["signed_by"]) >= 8
    assert default["liars_withstood"] == 2 * len(default["signed_by"]) - 11
    assert (paper["model_digest"], paper["signed_by"]) == (None, [])
    # Nine others are sent 650 values in each round, with signatures and ballots.
    assert 1 < default["bytes_sent"] / (150 * 9 * 650 * 4) < 2
    for summary in (default, paper, undefended):
        assert summary["frames_missing"]["byzantine"] < 0.5
        assert summary["rounds_per_second"] > 0 < summary["cpu_seconds_per_round"]
        assert f"{summary['accuracy']['worst']:.1%}" in output.split("rounds/s")[1]
    assert "\x1b" not in output
    assert f"agent-{default['byzantine'][0]} to 0." in output
    assert f"distrusted: agent-{default['byzantine'][0]} by 8 of 8" in output
    assert output.endswith(f"Report: {tmp_path / 'report.html'}\n")
    page = (tmp_path / "report.html").read_text()
    assert "2 of 10 agents attacked. They got " in page
    assert "Tracking error" not in page
    [check] = [line.split()[3:] for line in output.splitlines() if line.startswith("Check it: gtpd verify")]
    for text in (output, page, gtpd(*check).stdout):
        assert default["model_digest"] in text
    gtpd("report", tmp_path, "--out", tmp_path / "merged.html", "--summary", tmp_path / "merged.json")
    merged = json.loads((tmp_path / "merged.json").read_text())
    assert (merged["model_digest"], merged["signed_by"]) == (default["model_digest"], default["signed_by"])

    model, test = make_model("softmax", 8, 8, 10), load_dataset("digits").test
    model.load_state_dict(safetensors.torch.load_file(tmp_path / "agents/0/model/model.safetensors"))
    correct = model(torch.tensor(test.images) / 16).argmax(1) == torch.tensor(test.labels)
    assert correct.double().mean().item() == pytest.approx(default["agents"][0]["accuracy"])

    secrets = [*tmp_path.glob("agents/*/identity/*"), *tmp_path.glob("orchestrator/[is][ne][vc]*/*")]
    assert {stat.S_IMODE(path.stat().st_mode) for path in secrets} == {0o600}
    assert len(secrets) == 31
    logs = "".join(path.read_text() for path in tmp_path.glob("**/*.log"))
    assert not any(word in logs for path in secrets for word in path.read_text().split() if len(word) > 60)
    assert not list(tmp_path.glob("**/pid"))


@pytest.mark.parametrize(
    "rule", ["gt-pd-c", *(pytest.param(rule, marks=pytest.mark.heavy) for rule in ("gt-pd-a", "gt-pd-l"))]
)
def test_every_attack_is_heard_and_contained_and_names_stay_text(tmp_path, rule):
    attacks = ["sign-flip", "alie", "ipm", "hug"]
    path = run_file(
        tmp_path,
        rounds=120,
        network={"names": ["<script>alert(1)</script>", "[bold]$x^$", *"abcdefgh"]},
        rule={"name": rule, "step_size": 0.5},
        timing={"wait": "strict"},
        byzantine=[{"agents": [n], "attack": attack, "start_round": 10} for n, attack in enumerate(attacks)],
    )
    assert "[bold]$x^$ with alie" in gtpd("run", path, "--out", tmp_path / "out").stdout
    summary, report = summary_of(tmp_path / "out"), (tmp_path / "out" / "report.html").read_text()
    assert [agent["frames_missing"] for agent in summary["agents"]] == [0] * 10
    assert summary["edge_weight"]["byzantine"] < summary["edge_weight"]["honest"] or rule == "gt-pd-l"
    assert summary["accuracy"]["worst"] > 0.8
    assert "<script" not in report
    assert "&lt;script&gt;alert(1)" in report


def test_ctrl_c_leaves_no_process_and_after_any_death_the_same_command_finishes(tmp_path):
    out = tmp_path / "out"
    command = ("run", run_file(tmp_path, rounds=500, timing={"checkpoint": 0.1}, **SMALL), "--out", out)
    screen, terminal = pty.openpty()
    with started(*command, stdout=terminal, env=os.environ | {"TERM": "xterm"}) as process:
        shown = ""
        while "left" not in shown or "agent-3 to " not in shown:
            shown += os.read(screen, 1 << 16).decode(errors="replace")
        assert "is in use" in refusal(*command)
        os.killpg(process.pid, signal.SIGINT)
        assert (process.wait(60), group_of(process)) == (130, [])
        assert process.stderr.read().strip() == "gtpd: stopped; the same command resumes the run"
    stopped_at = read_status(StateFolder(out / "agents" / "0")).round

    with started(*command) as process:
        reached(out, stopped_at + 30)
        os.killpg(process.pid, signal.SIGKILL)
        until(lambda: not group_of(process))
    assert "rule.step_size is now 0.1" in refusal(*command, "--set", "rule.step_size=0.1")

    gtpd(*command)
    events = map(json.loads, (out / "agents" / "0" / "agent.log").read_text().splitlines())
    first, second = (event["round"] for event in events if event["event"] == "resuming")
    assert first == stopped_at + 1 <= second
    finished = summary_of(out)
    assert finished["accuracy"]["worst"] > 0.9
    gtpd(*command)
    assert summary_of(out) == finished
    gtpd(*command, "--set", "rounds=520")
    assert summary_of(out)["agents"][0]["rounds_run"] == finished["agents"][0]["rounds_run"] + 20
    shutil.rmtree(out / "orchestrator")
    assert "is from another run" in refusal(*command, "--set", "rule.name=gt")


@pytest.mark.chaos
def test_agents_finish_though_the_command_that_started_them_is_killed(tmp_path):
    with started("run", run_file(tmp_path, rounds=300, **SMALL), "--out", tmp_path) as process:
        reached(tmp_path, 5)
        process.kill()
        assert not (tmp_path / "agents/0/model").exists()
        until(lambda: not group_of(process))
    assert len(list(tmp_path.glob("agents/*/model/model.safetensors"))) == 3


@pytest.mark.chaos
@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_the_summary_names_an_agent_that_was_lost_and_a_rerun_brings_it_home(tmp_path, fault):
    path = run_file(
        tmp_path, rounds=400, network={"agents": 5}, rule={"step_size": 0.5}, timing={"round_deadline": 3}
    )
    with started("run", path, "--out", tmp_path) as process:
        reached(tmp_path, 20)
        os.kill(int((tmp_path / "agents/2/pid").read_text()), fault)
        _, warnings = process.communicate(timeout=200)
        assert (process.returncode, group_of(process)) == (0, [])
    assert "agent-2 did not finish" in warnings
    summary = summary_of(tmp_path)
    assert summary["unfinished"] == [2]
    assert summary["agents"][2]["frames_missing"] > 0.5
    gtpd("run", path, "--out", tmp_path)
    assert summary_of(tmp_path)["unfinished"] == []
    assert summary_of(tmp_path)["accuracy"]["worst"] > 0.9


@pytest.mark.chaos
def test_a_run_that_has_lost_its_quorum_ends_without_waiting_to_give_up(tmp_path):
    path = run_file(tmp_path, rounds=100_000, network={"agents": 4}, timing={"round_deadline": 1})
    with started("run", path, "--out", tmp_path) as process:
        reached(tmp_path, 20)
        for agent in (2, 3):
            os.kill(int((tmp_path / f"agents/{agent}/pid").read_text()), signal.SIGKILL)
        assert "agent-3 did not finish: killed" in process.communicate(timeout=100)[1]
        assert (process.returncode, group_of(process)) == (1, [])


def test_a_run_that_diverges_fails_and_still_writes_valid_results(tmp_path):
    path = run_file(tmp_path, network={"agents": 2}, rule={"step_size": 1e30})
    assert "diverged" in gtpd("run", path, "--out", tmp_path, code=1).stderr
    assert summary_of(tmp_path)["accuracy"] == {"mean": None, "worst": None}
    assert "did not finish" in (tmp_path / "report.html").read_text()


def test_wrong_input_is_refused_before_anything_is_written(tmp_path):
    write_dataset(tmp_path / "few", rows=5)
    cut = write_dataset(tmp_path / "cut") / "t10k-images-idx3-ubyte.gz"
    cut.write_bytes(cut.read_bytes()[:30])
    for table, message in (
        ({"rule": {"nmae": "gt"}}, "run.toml: rule.nmae: unknown key; did you mean 'name'?"),
        ({"task": {"data": "mnist"}}, "data/mnist holds no data"),
        ({"task": {"data": "mnist", "data_dir": "cut"}}, f"{cut} is truncated"),
        ({"task": {"data": "mnist", "data_dir": "few"}}, "would get no data"),
        ({"network": {"topology": "ring"}, "byzantine": [{}]}, "run.toml: byzantine.count"),
    ):
        assert message in refusal("run", run_file(tmp_path, **table), "--out", tmp_path / "out")
    assert "No such file" in refusal("run", tmp_path / "absent.toml", "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()

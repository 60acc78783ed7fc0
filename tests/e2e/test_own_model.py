"""A user's own PyTorch task on real daemons."""

import json
from pathlib import Path

import torch
from safetensors.torch import load_file

from tests.commands import gtpd, refusal, run_file, started
from tests.tasks import awkward_task

AWKWARD = Path(awkward_task.__file__)


def test_an_awkward_model_trains_with_workers_under_attack_resumes_and_loads_with_plain_torch(tmp_path):
    copy = tmp_path / AWKWARD.name
    copy.write_text(AWKWARD.read_text())
    path = run_file(
        tmp_path,
        rounds=40,
        network={"agents": 4},
        task={"factory": f"{copy}:with_workers"},
        rule={"warmup_rounds": 5, "weight_decay": 1e-4},
        byzantine=[{"agents": [3], "attack": "sign-flip"}],
    )
    gtpd("run", path, "--out", tmp_path / "out")
    copy.write_text(AWKWARD.read_text() + "\n# Edited.\n")
    assert "has changed since agent-0 trained on it" in refusal("run", path, "--out", tmp_path / "out")
    gtpd("run", path, "--out", tmp_path / "out", "--set", "rounds=60")
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert summary["accuracy"]["worst"] > 0.85
    assert summary["frames_missing"]["byzantine"] < 0.5

    model = awkward_task.Awkward().eval()
    model.load_state_dict(load_file(tmp_path / "out" / "agents" / "0" / "model" / "model.safetensors"))
    assert awkward_task.accuracy(model) == summary["agents"][0]["accuracy"]
    assert model.head.weight.dtype == torch.bfloat16
    assert summary["model_digest"] in gtpd("verify", tmp_path / "out" / "agents" / "0" / "model").stdout
    assert ", 40 rounds" in gtpd("verify", tmp_path / "out" / "agents" / "0" / "model-40").stdout
    # The buffers came through the restart.
    assert model.norm.num_batches_tracked > 45


def test_an_agent_that_starts_from_other_values_is_told_which_tensor(tmp_path):
    path = run_file(tmp_path, network={"agents": 4}, task={"factory": f"{AWKWARD}:odd_one_out"})
    message = refusal("run", path, "--out", tmp_path / "out")
    assert "agent-1 is set up differently" in message
    assert "head.bias (bfloat16[10]) starts from other values" in message


def test_an_error_in_the_users_code_shows_their_traceback_once(tmp_path):
    (tmp_path / "rates.py").write_text("def rate():\n    return 1 / 0\n")
    (tmp_path / "mine.py").write_text("import rates\ndef make(agent):\n    rates.rate()\n")
    path = run_file(tmp_path, network={"agents": 3}, task={"factory": "mine.py:make"})
    with started("run", path, "--out", tmp_path / "out") as process:
        output = "".join(process.communicate())
    assert process.returncode == 2
    assert output.count("Traceback") == output.count("ZeroDivisionError") == 1
    assert 'rates.py", line 2, in rate' in output
    assert "gtpd: agent-" in output

"""Frames of eleven million parameters: what they cost in memory, and a pretrained model."""

import json
import os
import re
from pathlib import Path

import pytest
from safetensors.torch import load_file

from tests.commands import gtpd
from tests.testbed import until

pytestmark = pytest.mark.heavy
EXAMPLES = Path(__file__).parents[2] / "examples"
LAYERS, SIDE, ROUNDS, CHANNELS, NEIGHBOURS = 11, 1000, 8, 2, 3
BANKING77 = Path(os.environ.get("GTPD_BANKING77", EXAMPLES.parent / "data" / "banking77"))
SQUARE_LAYERS = """
import gtpd, torch
def make(agent):
    model = torch.nn.Sequential(*(torch.nn.Linear({side}, {side}, bias=False) for _ in range({layers})))
    batches = iter(lambda: torch.randn(4, {side}), None)
    return gtpd.Task(model, batches, lambda model, batch: (model(batch) - batch).square().mean())
"""


def peak_bytes(testbed, tmp_path, rule, agents, side):
    """The highest of the agents' peaks of resident memory."""
    task = tmp_path / f"square_{side}.py"
    task.write_text(SQUARE_LAYERS.format(side=side, layers=LAYERS))
    timing = {"round_deadline": 60, "checkpoint": 2}
    bed = testbed(
        rounds=ROUNDS, network={"agents": agents}, rule={"name": rule, "step_size": 0.1}, timing=timing
    )
    processes = [bed.start(agent, task=str(task), stay=True) for agent in bed.agents]
    until(lambda: all(bed.status(agent).phase == "finished" for agent in bed.agents), patience=280)
    assert all(view.kept >= ROUNDS - 2 for view in bed.status(0).neighbours)
    statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in processes)
    peak = max(1024 * int(re.search(r"VmHWM:\s+(\d+)", status)[1]) for status in statuses)
    bed.close()
    return peak


@pytest.mark.parametrize(
    ("rule", "most"),
    [
        # A pull and two frames for each neighbour, and a third frame whenever one is two rounds ahead.
        ("gt-pd-a", 4 * NEIGHBOURS * CHANNELS + 10),
        # The model, its gradient and SGD's momentum; then what gtpd adds.
        ("gt-pd-c", 3 + 6 + NEIGHBOURS / 4),
    ],
)
def test_an_agents_memory_is_bounded_in_model_sizes(testbed, tmp_path, rule, most):
    large, small = (peak_bytes(testbed, tmp_path, rule, NEIGHBOURS + 1, side) for side in (SIDE, 100))
    sizes = (large - small) / (4 * LAYERS * (SIDE**2 - 100**2))
    print(f"{rule}, {NEIGHBOURS} neighbours: {sizes:.1f} model sizes")
    assert sizes <= most


def test_a_pretrained_model_is_fine_tuned_under_attack(tmp_path):
    transformers = pytest.importorskip("transformers")
    gtpd("run", EXAMPLES / "finetune" / "run.toml", "--out", tmp_path, "--set", "rounds=8")
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["frames_missing"]["byzantine"] < 0.25
    assert summary["edges_kept"]["byzantine"] < 0.2 < 0.9 < summary["edges_kept"]["honest"]

    first, *_, last = map(json.loads, (tmp_path / "agents/0/history.jsonl").read_text().splitlines())
    assert last["metrics"]["perplexity"] < first["metrics"]["perplexity"]
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    pretrained = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    model.load_state_dict(load_file(tmp_path / "agents/0/model/model.safetensors"))
    changed = {name for name, tensor in model.state_dict().items() if not tensor.equal(pretrained[name])}
    assert {name.split(".")[2] for name in changed} == {"4", "5"}


def test_five_banks_and_a_liar_among_them_end_with_one_verified_model(tmp_path):
    pytest.importorskip("transformers")
    if not BANKING77.exists():
        pytest.skip(f"no data in {BANKING77}")
    data = f"task.data={BANKING77.resolve()}"
    gtpd("run", EXAMPLES / "banking77" / "run.toml", "--out", tmp_path, "--set", data)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["frames_missing"]["byzantine"] < 0.25
    assert summary["accuracy"]["worst"] > 0.85
    for agent in range(4):
        assert summary["model_digest"] in gtpd("verify", tmp_path / f"agents/{agent}/model").stdout

"""Ten real daemons on full data sets, two of them attacking."""

import json
import os
import runpy
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from gtpd.tasks.datasets import load_dataset
from tests.commands import gtpd

pytestmark = pytest.mark.heavy
ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
MNIST = Path(os.environ.get("GTPD_MNIST", ROOT / "data" / "mnist"))
FASHION = Path("/usr/share/datasets/fashion-mnist")


def accuracy(out, folder, *overrides):
    if not folder.exists():
        pytest.skip(f"no data in {folder}")
    settings = [word for override in (f"task.data_dir={folder}", *overrides) for word in ("--set", override)]
    gtpd("run", EXAMPLES / "mnist.toml", "--out", out, *settings)
    summary = json.loads((out / "summary.json").read_text())
    assert summary["frames_missing"]["byzantine"] < 0.25
    return summary["accuracy"]


@pytest.mark.parametrize("rule", ["gt-pd-c", "gt-pd-a", "gt-pd-l"])
def test_the_defences_learn_mnist_under_attack(tmp_path, rule):
    assert accuracy(tmp_path, MNIST, f"rule.name={rule}", "rounds=300")["worst"] >= 0.88


def test_undefended_tracking_collapses_on_mnist(tmp_path):
    assert accuracy(tmp_path, MNIST, "rule.name=gt", "rounds=150")["mean"] < 0.3


def test_the_cnn_example_reaches_97_percent_under_attack(tmp_path):
    if not MNIST.exists():
        pytest.skip(f"no data in {MNIST}")
    gtpd("run", EXAMPLES / "cnn" / "run.toml", "--out", tmp_path, "--set", f"task.data={MNIST.resolve()}")
    assert json.loads((tmp_path / "summary.json").read_text())["frames_missing"]["byzantine"] < 0.25
    model = runpy.run_path(EXAMPLES / "cnn" / "my_task.py")["network"]().eval()
    test = load_dataset("mnist", MNIST).test
    paths = list(tmp_path.glob("agents/*/model/model.safetensors"))
    assert len(paths) == 8
    for path in paths:
        model.load_state_dict(load_file(path))
        with torch.no_grad():
            guesses = model(torch.tensor(test.images).unsqueeze(1) / 255).argmax(dim=1)
        assert (guesses.numpy() == test.labels).mean() >= 0.97


def test_the_default_learns_fashion_mnist_under_attack(tmp_path):
    assert accuracy(tmp_path, FASHION, "task.data=fashion-mnist", "rounds=200")["worst"] > 0.7

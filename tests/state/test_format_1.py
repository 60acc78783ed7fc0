"""What release 0.1 wrote must open in every later release.

Never regenerate format-1/; add a folder beside it. Its keys belong to no real run.
"""

import csv
import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from gtpd.config import load_document
from gtpd.schema import Schema
from gtpd.state.folder import StateFolder
from gtpd.state.history import read_history
from gtpd.state.model import ModelCard
from gtpd.state.status import read_status
from gtpd.tasks.datasets import load_dataset
from gtpd.tasks.models import make_model
from gtpd.training.layout import ModelLayout
from tests.commands import gtpd

FIXTURE = Path(__file__).with_name("format-1")


def test_a_stopped_run_resumes_where_it_was(tmp_path):
    out = shutil.copytree(FIXTURE / "stopped", tmp_path / "out")
    folder = StateFolder(out / "agents" / "0")
    stopped_at, before = read_status(folder).round, read_history(folder.history)
    assert len(before) == len(folder.history.read_text().splitlines()) > 3

    gtpd("run", FIXTURE / "run.toml", "--out", out)
    events = [json.loads(line) for line in folder.log.read_text().splitlines()]
    assert [event["round"] for event in events if event["event"] == "resuming"] == [stopped_at + 1]
    after = read_history(folder.history)
    assert after[: len(before)] == before
    # A model that had been reset would be far worse ten rounds later.
    assert after[len(before)].metrics["test_loss"] < 1.1 * before[-1].metrics["test_loss"]
    assert json.loads((out / "summary.json").read_text())["accuracy"]["worst"] > 0.9


def test_a_model_loads_and_predicts_as_it_did():
    card, test = load_document(FIXTURE / "model" / "model.json", ModelCard), load_dataset("digits").test
    model = make_model(card.model, *card.input_shape[1:], len(card.classes))
    model.load_state_dict(load_file(FIXTURE / "model" / "model.safetensors"))
    guesses = model(torch.tensor(test.images) / card.input_divisor).argmax(1)
    assert (guesses == torch.tensor(test.labels)).double().mean().item() == pytest.approx(0.9478, abs=1e-4)


def test_a_table_model_predicts_what_it_did():
    folder = FIXTURE / "table"
    now = csv.DictReader(gtpd("predict", folder, folder / "rows.csv").stdout.splitlines())
    then = csv.DictReader((folder / "predictions.csv").read_text().splitlines())
    for new, old in zip(now, then, strict=True):
        assert new["prediction"] == old["prediction"]
        assert float(new["probability_ill"]) == pytest.approx(float(old["probability_ill"]), abs=1e-5)


def test_a_state_folders_layout_still_describes_its_model_and_columns():
    """If either digest changed, every released state folder would refuse its own task."""
    card = load_document(FIXTURE / "table" / "model.json", ModelCard)
    model = torch.nn.BatchNorm1d(2)
    model.bias.requires_grad = False
    layout = ModelLayout.of(model, Schema(card.label, card.columns).digest)
    assert layout == load_document(FIXTURE / "layout.json", ModelLayout)

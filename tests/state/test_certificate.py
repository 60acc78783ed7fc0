"""`gtpd verify` accepts a signed model, and notices every change to it."""

import json
import shutil
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from gtpd.cli.verify import verify
from gtpd.errors import InputError, RunError
from gtpd.net.enrolment import Invitation
from gtpd.rounds.agreement import Agreement, Certified
from gtpd.rounds.timing import Timing
from gtpd.state.certificate import (
    make_manifest,
    parameters_digest,
    store_endorsement,
    stored_endorsements,
    verify_model,
    write_certificate,
)
from gtpd.state.folder import StateFolder
from gtpd.state.model import CARD, CERTIFICATE, WEIGHTS, ModelCard, save_model
from gtpd.v1.agreement_pb2 import Contribution
from gtpd_orchestrator.authority import Authority
from tests.commands import gtpd, refusal
from tests.test_signing import AUTHORITY, keyring

NAMES, ROUNDS = ["north", "south", "east", "west", "centre"], 20
MODEL_CARD = ModelCard(data="mnist", model="mlp", input_divisor=255, rule="gt-pd-c", rounds=ROUNDS)


def awkward_model(site):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Linear(2, 2), nn.Linear(2, 3).bfloat16())
    model[2].weight = model[0].weight
    model[3].requires_grad_(False)
    model[1].running_mean += site
    model.register_buffer("mask", torch.tensor([True, False]))
    model.register_buffer("empty", torch.zeros(0, 3))
    model.register_buffer("tiny", torch.ones(2).to(torch.float8_e4m3fn))
    return model


def end_run(root, names=NAMES):
    """As agents do, with real keys. The last one lies in its tally."""
    members, sites = len(names), []
    for index in range(members):
        folder, keys = StateFolder(root / str(index)), keyring(index)
        store = partial(store_endorsement, folder, ROUNDS)
        machine = Agreement(keys, members=members, rounds=ROUNDS, size=3, timing=Timing(), store=store)
        machine.begin(np.ones(3, np.float32), 0.0)
        sites.append((folder, keys, machine))

    def deliver():
        while mail := [(i, to, m) for i, site in enumerate(sites) for to, m in site[2].take_outbox()]:
            for sender, recipient, message in mail:
                sites[recipient][2].received(sender, message, 0.0)

    deliver()
    manifest = make_manifest(
        run="run",
        authority=AUTHORITY.certificate,
        rounds=ROUNDS,
        members=names,
        settings={"rule": {"name": "gt-pd-c", "radii": (1, float("inf"))}, "seed": 2**62},
        card=MODEL_CARD,
        model=awkward_model(0),
    )
    for index, (folder, _, machine) in enumerate(sites):
        weights = {name: tensor.clone() for name, tensor in awkward_model(index).state_dict().items()}
        save_model(folder.model, weights, MODEL_CARD)
        tally = [Contribution(rounds=ROUNDS - m, share=0.2, rows=1000 * m or None) for m in range(members)]
        if index == members - 1:
            tally = [Contribution(rounds=0, share=1.0, rows=7)] * members
        machine.endorse(machine.poll(0.0), manifest.digest, parameters_digest(weights, manifest), tally, 0.0)
    deliver()
    for folder, keys, machine in sites:
        write_certificate(folder.model, manifest, AUTHORITY.certificate, machine.poll(0.0).endorsements, keys)
    return root


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return end_run(tmp_path_factory.mktemp("run"))


@pytest.fixture
def model(run, tmp_path):
    return shutil.copytree(run / "1" / "model", tmp_path / "model")


def edit(path, change):
    table = json.loads(path.read_text())
    change(table)
    path.write_text(json.dumps(table))


def invitation(path, authority):
    made = Invitation(
        run="run",
        agent=0,
        orchestrator="127.0.0.1:1",
        secret="0" * 64,
        authority=authority.certificate.decode(),
    )
    path.write_text(made.to_toml())
    return path


def test_the_command_says_who_signed_and_contributed_what_without_torch(model):
    command = [sys.executable, "-X", "importtime", "-m", "gtpd", "verify", model]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert not [line for line in done.stderr.splitlines() if line.endswith(" torch")]
    rows = [line.split() for line in done.stdout.splitlines()]
    assert ["north", "yes", "20", "20.0%", "-"] in rows
    assert ["east", "yes", "18", "20.0%", "2,000"] in rows
    for words in (verify_model(model).model_digest, "withstand 4 liars", "Certified", "by south alone"):
        assert words in done.stdout


def test_sites_share_the_models_digest_and_not_the_buffers(run):
    certificates = [verify_model(run / str(index) / "model") for index in range(len(NAMES))]
    assert len({each.model_digest for each in certificates}) == 1
    assert len({each.buffers.digest for each in certificates}) == len(NAMES)


@pytest.mark.parametrize(
    ("signers", "words"),
    [(4, ["withstand 2 liars", "Certified"]), (3, ["withstand 0 liars", "Not certified: that takes 4"])],
)
def test_fewer_signatures_withstand_fewer_liars(model, capsys, signers, words):
    edit(model / CERTIFICATE, lambda c: c.update(endorsements=c["endorsements"][:signers]))
    verify(model)
    printed = capsys.readouterr().out
    assert all(each in printed for each in words)
    assert ["centre", "no"] in [line.split()[:2] for line in printed.splitlines()]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda w: w["0.bias"].view(torch.int32)[0].bitwise_xor_(1), "the weights are not"),
        (lambda w: w["2.weight"].add_(1), "the weights are not"),
        (lambda w: w["3.weight"].add_(1), "the weights are not"),
        (lambda w: w.update({"3.weight": w["3.weight"].view(torch.float16)}), "the weights are not"),
        (lambda w: w.update({"3.weight": w["3.weight"].view(2, 3)}), "the weights are not"),
        (lambda w: w.update({"0.bias": w["2.bias"], "2.bias": w["0.bias"]}), "the weights are not"),
        (lambda w: w["1.running_mean"].add_(1), "the buffers are not"),
        (lambda w: w["1.num_batches_tracked"].add_(1), "the buffers are not"),
        (lambda w: w.update(extra=torch.zeros(0)), "nobody signed: extra"),
        (lambda w: w.pop("mask"), "lacks a tensor that was signed: mask"),
    ],
)
def test_changed_tensors_are_noticed(model, change, words):
    weights = {name: tensor.clone() for name, tensor in load_file(model / WEIGHTS).items()}
    change(weights)
    save_file(weights, model / WEIGHTS)
    with pytest.raises(RunError, match=words):
        verify_model(model)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda c: c["manifest"]["settings"].update(seed=1), "settings are not"),
        (lambda c: c["manifest"]["members"].reverse(), "members"),
        (lambda c: c["manifest"]["members"].pop(), "members"),
        (lambda c: c["manifest"].update(run="other"), "the run"),
        (lambda c: c["manifest"].update(run="\ud800"), "damaged"),
        (lambda c: c["manifest"].update(rounds=21), "the run"),
        (lambda c: c["manifest"]["buffers"].append(c["manifest"]["parameters"].pop()), "not those"),
        (lambda c: c["manifest"].update(approved=True), "damaged"),
        (lambda c: c.update(authority=Authority.create("run").certificate.decode()), "the authority is not"),
        (lambda c: c.update(authority="none"), "damaged"),
        (lambda c: c.update(format=2), "newer gtpd"),
        (lambda c: c.update(endorsements=[]), "damaged"),
        (lambda c: c.update(endorsements=c["endorsements"][:2]), "only 2 of the 5"),
        (lambda c: c.update(endorsements=c["endorsements"][:2] * 2), "twice"),
        (lambda c: c["endorsements"][1].update(parameters="0" * 64), "not all for one model"),
        (lambda c: c["endorsements"][1]["tally"][2].update(share=0.3), "agent 1 does not match"),
        (lambda c: c["endorsements"][1]["tally"][0].update(rows=0), "agent 1 does not match"),
        (lambda c: c["endorsements"][1]["tally"].pop(), "agent 1 does not match"),
        (lambda c: c["endorsements"][1]["signature"].update(value="00"), "agent 1 does not match"),
        (lambda c: c["endorsements"][1]["signature"].update(agent=7), "agent 7 does not match"),
        (lambda c: c["buffers"].update(digest="0" * 64), "signature on the buffers"),
        (lambda c: c["buffers"]["signature"].update(agent=0), "signature on the buffers"),
    ],
)
def test_a_changed_certificate_is_noticed(model, change, words):
    edit(model / CERTIFICATE, change)
    with pytest.raises(RunError, match=words):
        verify_model(model)


def test_a_changed_card_is_noticed_but_not_its_spacing(model):
    edit(model / CARD, lambda card: None)
    verify_model(model)
    edit(model / CARD, lambda card: card.update(input_divisor=1))
    assert "the card is not" in gtpd("verify", model, code=1).stderr


@pytest.mark.parametrize("name", [WEIGHTS, CARD, CERTIFICATE])
@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b + b"x", lambda b: b"", lambda b: b"[" * 100_000, None]
)
def test_a_damaged_or_missing_file_is_noticed(model, name, damage):
    if damage:
        (model / name).write_bytes(damage((model / name).read_bytes()))
    else:
        (model / name).unlink()
    with pytest.raises(RunError, match=name):
        verify_model(model)


def test_a_key_that_is_given_twice_is_noticed(model):
    path = model / CARD
    path.write_text('{"input_divisor": 1,' + path.read_text()[1:])
    with pytest.raises(RunError, match="the card is not"):
        verify_model(model)


def test_a_model_that_is_saved_anew_is_unsigned(model):
    save_model(model, {"weight": torch.ones(1)}, MODEL_CARD)
    with pytest.raises(RunError, match="only gt-pd-c runs of real agents are signed"):
        verify_model(model)


def test_a_path_that_is_no_model_is_refused(tmp_path):
    assert "holds no model" in refusal("verify", tmp_path / "nothing")


def test_an_invitation_pins_the_authority(model, tmp_path, capsys):
    verify(model, invitation(tmp_path / "ours.toml", AUTHORITY))
    assert "The authority is that of the invitation" in capsys.readouterr().out
    with pytest.raises(RunError, match="another authority"):
        verify(model, invitation(tmp_path / "theirs.toml", Authority.create("run")))


def test_names_stay_text_on_the_terminal(tmp_path, capsys):
    model = end_run(tmp_path, ["a\x1b[2J\nValid", "b\u202e\x9b"]) / "0" / "model"
    verify(model)
    lines = capsys.readouterr().out.split("\n")
    assert all(line.isprintable() for line in lines)
    assert sum(line.startswith("Valid") for line in lines) == 1
    edit(model / CERTIFICATE, lambda c: c.update({"\x1b[2J": 1}))
    with pytest.raises(RunError) as caught:
        verify(model)
    assert str(caught.value).isprintable()


def test_a_finished_agent_starts_again_from_its_folder(run, tmp_path):
    folder, keys = StateFolder(shutil.copytree(run / "1", tmp_path / "state")), keyring(1)
    stored = stored_endorsements(folder, keys, len(NAMES), ROUNDS)
    again = Agreement(
        keys, members=5, rounds=ROUNDS, size=3, timing=Timing(), store=pytest.fail, stored=stored
    )
    again.begin(np.ones(3, np.float32), 0.0)
    assert isinstance(again.poll(0.0), Certified)
    assert again.everyone_signed
    assert not stored_endorsements(folder, keys, len(NAMES), ROUNDS + 1)
    edit(folder.endorsement(ROUNDS), lambda e: e.update(candidate="0" * 64))
    with pytest.raises(InputError, match="damaged"):
        stored_endorsements(folder, keys, len(NAMES), ROUNDS)

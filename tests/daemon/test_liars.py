"""Real members of a `gt-pd-c` run that lie, or break the protocol."""

import json

import numpy as np
import pytest

from gtpd.codecs.messages import packets_of
from gtpd.limits import CHUNK_BYTES
from gtpd.rounds.updates import BOOT_BYTES, UpdateStore
from gtpd.signing import Keyring
from gtpd.state.certificate import verify_model
from gtpd.state.folder import StateFolder
from gtpd.state.proofs import load_proofs
from gtpd.state.status import read_status
from gtpd.v1 import agreement_pb2 as ending
from gtpd.v1 import consensus_pb2 as wire
from gtpd.v1.consensus_pb2 import ConsensusMessage
from gtpd.v1.gossip_pb2 import Packet
from tests.commands import gtpd, run_file
from tests.daemon.impostor import impostor
from tests.faults import HeldUntil, SlowUntil
from tests.testbed import until

RULE = {"name": "gt-pd-c", "step_size": 0.5}
SIZE = 650
PLUGIN = """
import gtpd_lab

class Backwards(gtpd_lab.Attack):
    def forge(self, view):
        return -view.mean
"""


def signer(bed, agent):
    identity = bed.identity(agent)
    own = identity.credentials
    keyring = Keyring(identity.plan.run, agent, own.key, own.certificate, own.authority)
    return UpdateStore(keyring, len(bed.agents), bytes(BOOT_BYTES), lambda values: None)


def tracking(store, round, value, size=SIZE):
    update = store.sign(round, np.full(size, value, np.float32).tobytes())
    return ConsensusMessage(tracking=wire.Tracking(update=update.to_wire()))


def send(stream, *messages):
    stream.send(*(packet for message in messages for packet in packets_of(message)))


def test_two_updates_for_one_round_put_their_author_out_everywhere_and_for_good(testbed, tmp_path):
    bed = testbed(rounds=40, rule=RULE, timing={"startup": 600, "round_deadline": 1})
    bed.start_all(HeldUntil(tmp_path / "sent"), but=[0])
    liar = signer(bed, 0)
    with impostor(bed, 0, 1) as one, impostor(bed, 0, 2) as other, impostor(bed, 0, 3) as third:
        send(one, tracking(liar, 1, 0.01), tracking(liar, 1, 0.02))
        for stream in (other, third):
            send(stream, tracking(liar, 1, 0.01))
        until(lambda: bed.view(1, 0).out, "the conviction")
        (tmp_path / "sent").touch()
        until(lambda: all(bed.view(agent, 0).out for agent in (2, 3)), "the proof's spreading")
    bed.one_model(1, 2, 3)
    for agent in (1, 2, 3):
        [proof] = load_proofs(bed.folder(agent))
        assert signer(bed, agent).convict(proof) == 0

    # The culprit now runs the honest code, and the others have restarted.
    bed.start_all(rounds=80)
    certificate = bed.one_model(1, 2, 3)
    assert all(bed.view(agent, 0).out for agent in (1, 2, 3))
    assert all(each.tally[0].rounds <= 1 for each in certificate.endorsements if each.signature.agent)


def test_bad_messages_are_counted_and_harm_nothing(testbed, tmp_path):
    bed = testbed(rounds=150, rule=RULE, timing={"startup": 1})
    bed.start_all(SlowUntil(tmp_path / "sent"), but=[0])
    bed.reach(1, 1)
    own, framed = signer(bed, 0), tracking(signer(bed, 0), 140, 0.01)
    framed.tracking.update.signature.agent = 2
    false_proof = wire.Proof(
        round=140,
        boot=bytes(BOOT_BYTES),
        digests=[bytes(32), b"x" * 32],
        signatures=[framed.tracking.update.signature] * 2,
    )
    with impostor(bed, 0, 1) as stream:
        stream.send(b"\xff\xff", Packet(chunk=b"short", more=True).SerializeToString())
        stream.send(Packet(chunk=bytes(CHUNK_BYTES), more=True).SerializeToString())
        send(
            stream,
            tracking(own, 140, np.nan),
            tracking(own, 140, 3e38),
            tracking(own, 140, 0.01, SIZE + 1),
            tracking(own, 151, 0.01),
            framed,
            ConsensusMessage(proof=false_proof),
            ConsensusMessage(ballot=wire.Ballot(round=140, weights=b"\xff")),
            ConsensusMessage(decision=wire.Decision(round=140, digest=bytes(32), values=b"other")),
            ConsensusMessage(request=wire.UpdateRequest(round=2**32 - 1, author=2**32 - 1)),
            ConsensusMessage(relayed=framed.tracking.update),
            ConsensusMessage(agreement=ending.AgreementMessage(rounds=150, chain=ending.Chain(value=b"x"))),
        )
        reasons = {"malformed", "truncated", "oversized", "non-finite", "too-large", "future", "signature"}
        until(lambda: set(bed.view(1, 0).rejected) == reasons, "every reason")
    (tmp_path / "sent").touch()
    bed.one_model(1, 2, 3)
    assert min(bed.finish(1, 2, 3)) > 0.88
    assert not bed.folder(1).proofs.exists()


@pytest.mark.parametrize(
    "attack",
    [
        "equivocate",
        *(
            pytest.param(each, marks=pytest.mark.chaos)
            for each in (
                "withhold",
                "split-vote",
                "label-flip",
                "non-finite",
                "silent",
                "backwards.py:Backwards",
            )
        ),
    ],
)
def test_a_run_with_a_byzantine_daemon_ends_with_one_verified_model(tmp_path, attack):
    (tmp_path / "backwards.py").write_text(PLUGIN)
    byzantine = [{"attack": attack, "agents": [1], "start_round": 5}]
    file = run_file(
        tmp_path, rounds=40, network={"agents": 4}, byzantine=byzantine, timing={"round_deadline": 3}
    )
    gtpd("run", file, "--out", tmp_path / "out")
    digest = json.loads((tmp_path / "out" / "summary.json").read_text())["model_digest"]
    for agent in (0, 2, 3):
        folder = StateFolder(tmp_path / "out" / "agents" / str(agent))
        assert verify_model(folder.model).model_digest == digest
        assert len(load_proofs(folder)) == (attack == "equivocate")
        assert read_status(folder).metrics["accuracy"] > 0.7

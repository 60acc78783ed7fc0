"""A signature holds for one statement, agent, run and authority."""

import random

import pytest

from gtpd.net.tls import ORCHESTRATOR_NAME, agent_name, load_key, new_key
from gtpd.signing import MAX_SIGNATURE_BYTES, Keyring, Verifier, statement
from gtpd.v1.agreement_pb2 import Signature
from gtpd_orchestrator.authority import Authority

AUTHORITY = Authority.create("run")
SAID = statement("update", 3, b"digest")
VERIFIER = Verifier("run", AUTHORITY.certificate)


def keyring(index, authority=AUTHORITY, run="run", name=None, days=1.0):
    key = new_key()
    certificate = authority.issue(name or agent_name(index), load_key(key).public_key(), days)
    return Keyring(run, index, key, certificate, authority.certificate)


def test_anyone_with_the_authority_can_check_a_signature():
    signature = keyring(2).sign(SAID)
    assert VERIFIER.verify(SAID, signature)
    assert keyring(0).verify(SAID, signature)
    assert not VERIFIER.verify(statement("update", 4, b"digest"), signature)
    assert signature.ByteSize() < MAX_SIGNATURE_BYTES * 0.7


def test_a_signature_outlives_its_certificate():
    assert VERIFIER.verify(SAID, keyring(2, days=-1e-4).sign(SAID))


def test_another_run_authority_or_name_is_refused():
    renumbered = keyring(2).sign(SAID)
    assert VERIFIER.verify(SAID, renumbered)
    renumbered.agent = 1
    assert not VERIFIER.verify(SAID, renumbered)
    for other in (
        keyring(2, run="other"),
        keyring(2, authority=Authority.create("run")),
        keyring(2, name=agent_name(22)),
        keyring(2, name=ORCHESTRATOR_NAME),
    ):
        assert not VERIFIER.verify(SAID, other.sign(SAID))


@pytest.mark.filterwarnings("ignore:Parsed a serial number")
def test_a_damaged_signature_is_refused_and_never_raises():
    good, chance = keyring(2).sign(SAID), random.Random(0)
    assert not VERIFIER.verify(SAID, Signature())
    for field in ("certificate", "value"):
        whole = getattr(good, field)
        for at in range(len(whole)):
            damaged = bytearray(whole)
            damaged[at] ^= chance.randrange(8, 256)
            parts = {"certificate": good.certificate, "value": good.value, field: bytes(damaged)}
            assert not VERIFIER.verify(SAID, Signature(agent=2, **parts))


def test_different_fields_make_different_statements():
    fields = [(), (b"",), (1,), (b"1",), (1, 2), (12,), (-1,), (b"a", b"b"), (b"ab",), (b"ab", b"")]
    assert len({statement(kind, *each) for kind in ("k", "ka") for each in fields}) == 2 * len(fields)

"""The real enrolment service and its real client, over TLS."""

import asyncio
import logging
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from cryptography import x509

from gtpd.addresses import Reservation
from gtpd.errors import InputError
from gtpd.net.enrolment import enrol, read_invitation
from gtpd.net.tls import new_key
from gtpd.plan import Plan
from gtpd.v1.enrolment_pb2 import EnrolRequest
from gtpd_orchestrator.authority import Authority
from gtpd_orchestrator.enrolment import EnrolmentService, EnrolmentStore, RefusedError
from gtpd_orchestrator.manifest import load_or_create
from gtpd_orchestrator.runfile import parse_run

# gRPC misbehaves with several event loops in one process.
pytestmark = pytest.mark.asyncio(loop_scope="session")


@pytest.fixture
def run(tmp_path):
    table = {"network": {"agents": 4, "topology": "ring"}}
    store = EnrolmentStore(
        tmp_path, load_or_create(parse_run(table, (), source="test", folder=Path()), "test", tmp_path)
    )
    with Reservation("127.0.0.1:0", "test") as address:

        def invite(agent):
            store.invite(agent, address)
            return read_invitation(store.invitation_path(agent))

        yield SimpleNamespace(store=store, invite=invite, service=EnrolmentService(store, [0]).open(address))


async def join(invitation, key=None, address="127.0.0.1:7000"):
    return await enrol(invitation, Path("invite.toml"), key or new_key(), address)


async def test_an_agent_gets_its_certificate_its_plan_and_only_its_own_edge_keys(run):
    async with run.service:
        first, second = await join(run.invite(0), address="0.0.0.0:7001"), await join(run.invite(1))
    assert (set(first.edge_keys), set(second.edge_keys)) == ({1, 3}, {0, 2})
    assert first.edge_keys[1] == second.edge_keys[0] not in (first.edge_keys[3], second.edge_keys[2])
    assert [n.address for n in Plan.model_validate_json(second.plan).neighbours] == ["127.0.0.1:7001", None]
    certificate, now = x509.load_pem_x509_certificate(second.certificate), datetime.now(UTC)
    assert certificate.subject.rfc4514_string() == "CN=agent-1.gtpd"
    assert certificate.not_valid_before_utc < now - timedelta(hours=23)
    assert (certificate.not_valid_after_utc - now).days == 364


async def test_an_agent_that_starts_first_keeps_trying(run):
    early = asyncio.create_task(join(run.invite(0)))
    assert not (await asyncio.wait([early], timeout=0.3))[0]
    async with run.service:
        assert (await early).certificate


async def test_the_same_key_may_enrol_again_but_another_needs_a_reissue(run):
    invitation, key = run.invite(0), new_key()
    async with run.service:
        assert (await join(invitation, key)).edge_keys == (await join(invitation, key)).edge_keys
        with pytest.raises(InputError, match=r"used with another key.*--reissue 0"):
            await join(invitation)
        run.store.reissue(0)
        with pytest.raises(InputError, match="not agent 0's current invitation"):
            await join(invitation, key)
        assert (await join(run.invite(0))).certificate


@pytest.mark.parametrize("change", [{"agent": 1}, {"agent": 99}, {"secret": "0" * 64}])
async def test_a_secret_is_good_for_one_agent_alone_and_a_refusal_is_counted(run, caplog, change):
    invitation = run.invite(0)
    async with run.service:
        with caplog.at_level(logging.INFO), pytest.raises(InputError, match=r"invite\.toml: refused"):
            await join(invitation.model_copy(update=change))
    [record] = [record for record in caplog.records if record.msg == "enrolment refused"]
    assert record.count == 1
    assert invitation.secret not in str(vars(record))


async def test_a_secret_is_never_sent_to_another_runs_orchestrator(run):
    invitation = run.invite(0).model_copy(
        update={"authority": Authority.create("other").certificate.decode()}
    )
    async with run.service:
        with pytest.raises(InputError, match="no valid certificate for this invitation's run"):
            await join(invitation)
    assert run.store.record(0).key is None


@pytest.mark.parametrize(
    "address", ["[" + "a" * 260 + "]:1", "[abc]:1", "host:0", "", "unix:/x"], ids=range(5)
)
async def test_an_unusable_address_is_never_passed_on_to_neighbours(run, address):
    async with run.service:
        await join(run.invite(0), address=address)
        plan = Plan.model_validate_json((await join(run.invite(1))).plan)
    assert plan.neighbours[0].address is None


async def test_a_damaged_signing_request_is_refused(run):
    with pytest.raises(RefusedError, match="signing request"):
        run.store.enrol(EnrolRequest(agent=0, secret=run.invite(0).secret, signing_request=b"junk"), None)

"""An orchestrator as a container runs it."""

import re
from pathlib import Path

import pytest

from gtpd.addresses import Reservation
from gtpd.errors import InputError
from gtpd.net.enrolment import read_invitation
from gtpd_orchestrator.delivery import InvitationDelivery
from tests.commands import gtpd, run_file, started
from tests.deploy.programs import PROBE, output
from tests.testbed import until


def test_it_is_healthy_once_it_has_delivered_and_delivers_a_reissue(tmp_path):
    command = ("orchestrate", run_file(tmp_path, network={"agents": 2}), "--state", tmp_path / "state")
    options = (
        "--listen=127.0.0.1:0",
        "--addresses=site-{agent}:7000",
        f"--deliver=file:{tmp_path}/{{agent}}/mine",
    )
    with Reservation("127.0.0.1:0", "test") as health:
        output(*PROBE, health, fails=True)
        with started(*command, *options, "--health", health) as orchestrator:
            orchestrator.stdout.readline()
            output(*PROBE, health)
            first = [read_invitation(tmp_path / str(agent) / "mine") for agent in (0, 1)]
            assert [(one.agent, one.address) for one in first] == [(0, "site-0:7000"), (1, "site-1:7000")]
            assert (tmp_path / "0" / "mine").stat().st_mode & 0o777 == 0o600
            # Its image leaves these out.
            loaded = Path(f"/proc/{orchestrator.pid}/maps").read_text()
            assert not re.findall("/(?:torch|sklearn|scipy|safetensors|matplotlib)/", loaded)
            gtpd(*command, "--reissue", 1)
            until(lambda: read_invitation(tmp_path / "1" / "mine").secret != first[1].secret)
            assert read_invitation(tmp_path / "0" / "mine") == first[0]
            orchestrator.terminate()
            assert orchestrator.wait(30) == 0


@pytest.mark.parametrize(
    ("destination", "complaint"),
    [
        ("file:one-for-all", "{agent}"),
        ("invites/{agent}", "file:PATH"),
        ("secret:a-{agent}", "only in a Kubernetes pod"),
    ],
)
async def test_a_destination_that_cannot_work_is_refused(destination, complaint, monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    with pytest.raises(InputError, match=complaint):
        await InvitationDelivery(destination).delivering(lambda: ["invitation"]).__aenter__()

"""Sites that check first, that only dial out, and that speak IPv6."""

import json
import socket
from contextlib import ExitStack

from tests.commands import gtpd, refusal, run_file, started
from tests.testbed import until


def loopback():
    try:
        with socket.create_server(("::1", 0), family=socket.AF_INET6):
            return "[::1]"
    except OSError:
        return "127.0.0.1"


def test_a_site_that_only_dials_checks_enrols_first_and_finds_the_others(tmp_path):
    path = run_file(tmp_path, rounds=40, network={"names": ["north", "south", "west"]})
    hub, host = tmp_path / "hub", loopback()

    def site(number):
        return "--invite", hub / "invites" / f"agent-{number}.toml", "--state", tmp_path / str(number)

    with ExitStack() as stack:
        orchestrator = stack.enter_context(
            started("orchestrate", path, "--state", hub, "--listen", f"{host}:0")
        )
        orchestrator.stdout.readline()
        found = gtpd("check", *site(2)[:2], "--no-listen").stdout
        assert "1 of the 3 members lying" in found
        assert "650 trainable parameters" in found
        assert not list(hub.glob("seats/*"))

        agents = [stack.enter_context(started("agent", *site(2), "--no-listen"))]
        until((tmp_path / "2" / "identity" / "enrolment.json").exists)
        for command in ("check", "agent"):
            message = refusal(command, *site(1), "--no-listen")
            assert "south and west are neighbours and neither listens" in message
        assert "has been used" in refusal("check", *site(2)[:2])

        agents += [stack.enter_context(started("agent", *site(number))) for number in (0, 1)]
        for agent in agents:
            _, log = agent.communicate(timeout=200)
            assert agent.returncode == 0, log
    north, west = (json.loads((tmp_path / number / "status.json").read_text()) for number in "02")
    assert (north["address"].rpartition(":")[0], west["address"]) == (host, "")
    assert all(view["kept"] > 30 for view in west["neighbours"])
    assert "cannot reach the orchestrator" in gtpd("check", *site(0)[:2], code=1).stderr


def test_an_enrolled_agent_is_told_who_answers_and_how_many_liars_it_tolerates(testbed):
    bed = testbed(rule={"name": "gt-pd-a"})
    bed.start(1)
    until(lambda: bed.folder(1).log.exists() and bed.events(1, "listening"))
    found = gtpd("check", "--state", bed.folder(0).path).stdout
    assert f"agent-1 answers at {bed.addresses[1]}, with its certificate" in found
    assert "agent-2 does NOT answer" in found
    assert "1 of its 3 neighbours lying or absent" in found
    assert not bed.folder(0).status.exists()

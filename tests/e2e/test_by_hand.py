"""`gtpd orchestrate` and `gtpd agent`, typed as docs/across-machines.md shows them."""

import json
import shlex
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from gtpd.addresses import Reservation
from tests.commands import gtpd, refusal, run_file, started
from tests.testbed import until

ROOT = Path(__file__).parents[2]


def test_the_documented_commands_train_together_without_the_orchestrator(tmp_path):
    block = (ROOT / "docs" / "across-machines.md").read_text().split("```sh\n")[1].split("```")[0]
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    with Reservation("127.0.0.1:0", "test") as address, ExitStack() as stack:
        lines = block.replace("127.0.0.1:7400", address).splitlines()
        orchestrate, *agents = (shlex.split(line, comments=True)[1:] for line in lines)
        orchestrator = stack.enter_context(started(*orchestrate, cwd=tmp_path))
        assert "Enrolling 3 agents" in orchestrator.stdout.readline()
        processes = [stack.enter_context(started(*agent, cwd=tmp_path)) for agent in agents]
        assert "Every agent has enrolled" in orchestrator.stdout.readline()
        assert "torch" not in Path(f"/proc/{orchestrator.pid}/maps").read_text()
        until(lambda: len(list(tmp_path.glob("*/*/identity/enrolment.json"))) == 3)
        orchestrator.kill()
        assert not list(tmp_path.glob("*/*/model"))
        for process in processes:
            _, log = process.communicate(timeout=200)
            assert process.returncode == 0, log
            assert "finished" in [json.loads(line)["event"] for line in log.splitlines()]
    status = json.loads(gtpd("status", "--state", agents[2][-1], "--json", cwd=tmp_path).stdout)
    assert status["metrics"]["accuracy"] > 0.9
    assert all(view["kept"] > 250 for view in status["neighbours"])
    shown = gtpd("status", "--state", agents[2][-1], cwd=tmp_path).stdout
    assert f"model {status['model_digest']}\nsigned by 3 of the 3 members" in shown
    assert status["mean_share"] + sum(view["mean_share"] for view in status["neighbours"]) == pytest.approx(1)


def test_a_used_port_or_a_bad_invitation_gives_one_message(tmp_path):
    path, state = run_file(tmp_path, network={"agents": 2}), tmp_path / "orchestrator"
    invite, agent = state / "invites" / "agent-0.toml", ("agent", "--state", tmp_path / "agent")
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        used = f"127.0.0.1:{squatter.getsockname()[1]}"
        assert "the port is in use" in refusal("orchestrate", path, "--state", state, "--listen", used)
        with started("orchestrate", path, "--state", state, "--listen", "127.0.0.1:0") as orchestrator:
            orchestrator.stdout.readline()
            for option in ("--listen", "--metrics"):
                assert f"choose another with {option}" in refusal(*agent, "--invite", invite, option, used)
            assert "not an invitation" in refusal(*agent, "--invite", path)
            assert "--invite" in refusal(*agent)
            (tmp_path / "old.toml").write_text(invite.read_text())
            assert "will honour it" in gtpd("orchestrate", path, "--state", state, "--reissue", 0).stdout
            assert "not agent 0's current invitation" in refusal(*agent, "--invite", tmp_path / "old.toml")
            orchestrator.terminate()
            assert orchestrator.wait(30) == 0
    assert "holds no agent's status" in refusal("status", "--state", tmp_path)


def test_help_and_status_import_nothing_slow(tmp_path):
    for arguments in (["--help"], ["status", "--state", tmp_path]):
        command = [sys.executable, "-X", "importtime", "-m", "gtpd", *arguments]
        imports = subprocess.run(command, capture_output=True, text=True, check=False).stderr
        imported = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
        assert "typer" in imported
        assert not imported & {"torch", "grpc", "numpy"}

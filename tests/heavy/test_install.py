"""gtpd as it is installed elsewhere: from a wheel, and from a git URL."""

import json
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.commands import gtpd

pytestmark = pytest.mark.heavy
ROOT = Path(__file__).parents[2]


def install(tmp_path, requirement, *options):
    venv.create(tmp_path / "venv", with_pip=True)
    pip = [tmp_path / "venv/bin/pip", "install", "--quiet", "-c", ROOT / "constraints.txt"]
    subprocess.run([*pip, *options, requirement], check=True)
    return [tmp_path / "venv/bin/gtpd"]


def worst_accuracy(out):
    return json.loads((out / "summary.json").read_text())["accuracy"]["worst"]


@pytest.mark.timeout(900)
def test_the_whole_demo_runs_from_a_wheel_with_only_its_declared_dependencies(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT], check=True)
    command = install(tmp_path, *tmp_path.glob("*.whl"))
    gtpd("run", "--out", "out", command=command, cwd=tmp_path)
    assert "Certified" in gtpd("verify", "out/agents/0/model", command=command, cwd=tmp_path).stdout
    assert worst_accuracy(tmp_path / "out") >= 0.9


def test_it_runs_from_a_git_url(tmp_path):
    # The dependencies are borrowed from this environment: the test above has checked them.
    command = install(tmp_path, f"git+file://{ROOT}", "--no-deps")
    [site] = tmp_path.glob("venv/lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    gtpd("run", "--out", "out", "--set", "rounds=40", command=command, cwd=tmp_path)
    assert worst_accuracy(tmp_path / "out") > 0.7

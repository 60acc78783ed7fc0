"""The tutorial: five hospitals, on one machine and then across sites."""

import csv
import json
import runpy
import shutil
import subprocess
import sys
from contextlib import ExitStack, chdir
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gtpd.tabular.predicting import predictions
from gtpd.tabular.reading import read_sheet
from tests.commands import gtpd, refusal, started

EXAMPLE = Path(__file__).parents[2] / "examples" / "hospitals"
SITES = ["central", "east", "north", "south", "west"]
DATA = load_breast_cancer()


@pytest.fixture
def folder(tmp_path):
    shutil.copy(EXAMPLE / "run.toml", tmp_path)
    with chdir(tmp_path):
        runpy.run_path(EXAMPLE / "export.py", run_name="__main__")
    return tmp_path


def patients(ids):
    return [int(name.removeprefix("P")) for name in ids]


def shortfall(folder, answers):
    """How far these predictions fall below logistic regression on the honest sites' pooled rows."""
    sheets = (read_sheet(folder / "sites" / f"{site}.csv", ["patient id"]) for site in SITES[:4])
    honest = patients(name for sheet in sheets for name in sheet.column("patient id").words)
    pooled = make_pipeline(StandardScaler(), LogisticRegression()).fit(DATA.data[honest], DATA.target[honest])
    ids, guesses, *_ = zip(*answers[1:], strict=True)
    new = patients(ids)
    assert len(new) == 119
    assert not set(new) & set(honest)
    return pooled.score(DATA.data[new], DATA.target[new]) - np.mean(
        DATA.target_names[DATA.target[new]] == guesses
    )


def test_five_hospitals_with_an_attacker_match_their_pooled_rows(folder):
    ran = gtpd("run", "run.toml", "--out", "out", cwd=folder)
    assert "'patient id' is not learnt from" in ran.stderr
    summary = json.loads((folder / "out" / "summary.json").read_text())
    assert [agent["name"] for agent in summary["agents"]] == SITES
    assert summary["frames_missing"]["byzantine"] < 0.5
    assert summary["metrics"]["auroc"]["lowest"] > 0.9 > summary["metrics"]["baseline_accuracy"]["highest"]
    for agent in range(4):
        answers = list(predictions(folder / "out" / "agents" / str(agent), folder / "new-patients.csv"))
        assert shortfall(folder, answers) <= 0.02
    assert summary["model_digest"] in gtpd("verify", folder / "out" / "agents" / "3" / "model").stdout
    assert "recall/malignant" in gtpd("status", "--state", folder / "out" / "agents" / "0").stdout
    page = (folder / "out" / "report.html").read_text()
    assert "AUROC" in page
    assert str(folder) not in page


def test_a_bad_cell_stops_the_run_before_it_starts_and_without_torch(folder):
    with (folder / "sites" / "central.csv").open("a") as file:
        file.write(",".join(["pending"] * 32))
    command = [sys.executable, "-X", "importtime", "-m", "gtpd"]
    *imports, message = gtpd("run", "run.toml", code=2, cwd=folder, command=command).stderr.splitlines()
    assert "central.csv: row 92, column 'area error': 'pending' is not a number" in message
    assert not any(line.endswith(" torch") for line in imports)
    assert not (folder / "out").exists()


@pytest.mark.heavy
def test_sites_that_share_only_a_draft_do_as_well(folder):
    draft = gtpd("schema", "sites/east.csv", "--label", "diagnosis", cwd=folder).stdout
    (folder / "run.toml").write_text(
        f'[network]\nnames = {json.dumps(SITES)}\n[task]\nlabel = "diagnosis"{draft}'
    )

    def site(number):
        return "--invite", f"hub/invites/agent-{number}.toml", "--state", SITES[number]

    with ExitStack() as stack:
        hub = started("orchestrate", "run.toml", "--state", "hub", "--listen", "127.0.0.1:0", cwd=folder)
        stack.enter_context(hub).stdout.readline()
        assert "give yours with --data" in refusal("check", *site(0), cwd=folder)
        found = gtpd("check", *site(0), "--data", "sites/central.csv", cwd=folder).stdout
        assert "72 to train on, 18 held out" in found
        commands = [["agent"]] * 4 + [["byzantine", "--attack", "label-flip"]]
        agents = [
            stack.enter_context(
                started(
                    *command,
                    *site(n),
                    "--data",
                    f"sites/{SITES[n]}.csv",
                    cwd=folder,
                    stderr=subprocess.DEVNULL,
                )
            )
            for n, command in enumerate(commands)
        ]
        assert [agent.wait(250) for agent in agents[:4]] == [0] * 4
    printed = gtpd("predict", "north/model", "new-patients.csv", cwd=folder).stdout
    assert shortfall(folder, list(csv.reader(printed.splitlines()))) <= 0.02
    reported = gtpd("report", *SITES[:4], "--out", "all.html", cwd=folder).stdout
    assert "4 of 5 sites reported. They distrusted west." in reported
    assert "All 4 reporting sites end with one model." in reported
    assert "members signed it" in reported


@pytest.mark.heavy
def test_a_million_rows_take_memory_in_proportion_to_their_file(tmp_path):
    with (tmp_path / "large.csv").open("w") as file:
        file.write("dose,ward,outcome\n")
        file.writelines(f"{n % 977}.25,ward {n % 200},{n % 3 == 0}\n" for n in range(1_000_000))
    script = """
import resource
from pathlib import Path
from tests.tabular.exports import load_table, schema_of
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
features = load_table(Path(input()), schema_of(Path(input()))).features
print(len(features), features.width, 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before))
"""
    paths = f"{tmp_path / 'large.csv'}\n" * 2
    printed = subprocess.check_output(
        [sys.executable, "-c", script], input=paths, text=True, cwd=EXAMPLE.parents[1]
    )
    rows, inputs, grown = map(int, printed.split())
    assert (rows, inputs) == (1_000_000, 201)
    # Spread out, the inputs alone would be 36 times the file.
    assert grown < 8 * (tmp_path / "large.csv").stat().st_size

import csv
import signal
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import pytest
import typer
from typer.testing import CliRunner

from gtpd.errors import InputError
from gtpd_lab.cli.stability import stability
from tests.commands import gtpd, run_file


@pytest.fixture
def command(tmp_path, monkeypatch):
    """In this process, which saves importing torch for each."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    # A process that has used autograd, as other tests do, may not fork where there is a GPU.
    for module in ("study", "pairs"):
        monkeypatch.setattr(f"gtpd_lab.stability.{module}.worker_pool", lambda _: ThreadPoolExecutor(1))
    monkeypatch.chdir(tmp_path)
    app = typer.Typer()
    app.command()(stability)

    def invoke(options, *paths):
        arguments = [*options.split(), *map(str, paths), "--out", "out"]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    return invoke


def sheet(path):
    with path.open() as file:
        return list(csv.DictReader(file))


@pytest.mark.heavy
def test_the_installed_command_writes_the_constructions(tmp_path):
    gtpd("stability", "--out", tmp_path, "--workers", 7, "--faulty", 3, "--constructions-only")
    measured = {row["threat"]: float(row["measured"]) for row in sheet(tmp_path / "constructions.csv")}
    assert measured == pytest.approx({"byzantine": 18.910254, "poisoning": 14.5})


@pytest.mark.heavy
def test_the_number_of_processes_changes_no_result(tmp_path):
    options = "--workers", 3, "--steps", 5, "--runs", 2, "--generations", 2
    for processes in "12":
        gtpd("stability", *options, "--processes", processes, "--out", tmp_path / processes)
    for name in "stability.csv", "kappa.csv":
        assert sheet(tmp_path / "1" / name) == sheet(tmp_path / "2" / name) != []


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ("--workers 7 --faulty 3", ["byzantine 3", "poisoning 3"]),
        ("--workers 7 --faulty 1 --threat poisoning", ["poisoning 1"]),
        ("--workers 6", ["poisoning 1", "byzantine 2", "poisoning 2"]),
    ],
)
def test_the_constructions_that_run(command, tmp_path, options, wanted):
    command(f"--constructions-only --steps 2 {options}")
    assert [f"{row['threat']} {row['faulty']}" for row in sheet(tmp_path / "out/constructions.csv")] == wanted


def test_the_study_covers_every_setting(command, tmp_path):
    output = command("--workers 3 --steps 3 --samples 2 --runs 2 --generations 1")
    rows = sheet(tmp_path / "out/stability.csv")
    settings = product(
        ["byzantine", "poisoning"], ["convex", "strongly-convex"], ["gd", "sgd", "projected-sgd"], "01"
    )
    assert {(row["threat"], row["loss"], row["method"], row["faulty"]) for row in rows} == set(settings)
    assert all(float(row["measured"]) > 0 and row["gap"] for row in rows)
    assert "0 of 24 measurements exceed" in output
    kappa = {row["aggregator"] for row in sheet(tmp_path / "out/kappa.csv")}
    assert "smea" in kappa
    assert "krum" not in kappa
    report = (tmp_path / "out/report.html").read_text()
    assert report.count("<svg") == 12
    assert "Lower bounds on each aggregator" in report


def test_a_run_file_is_compared_with_smea_and_its_name_stays_text(command, tmp_path):
    path = run_file(tmp_path, network={"agents": 4}, task={"batch_size": 512}, byzantine=[{"count": 1}])
    command("--runs 2 --set rounds=4 --rule median", path.rename(tmp_path / "<i>.toml"))
    rules, pairs = sheet(tmp_path / "out/rules.csv"), sheet(tmp_path / "out/pairs.csv")
    assert [row["rule"] for row in rules] == ["gt-pd-c", "median", "server, smea"]
    assert float(rules[0]["measured"]) == pytest.approx(sum(float(row["measured"]) for row in pairs[:2]) / 2)
    assert all(float(row["measured"]) > 0 for row in rules)
    assert "Stability of &lt;i&gt;.toml" in (tmp_path / "out/report.html").read_text()


def test_a_rule_that_cannot_run_is_named(command, tmp_path):
    with pytest.raises(InputError, match=r"run.toml, with krum and seed 0: rule.faulty: krum needs"):
        command("--runs 1 --rule krum", run_file(tmp_path, rounds=1, network={"agents": 3}))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("--constructions-only --workers 10 --faulty 2", "less than a third of 10.*--threat poisoning"),
        ("--constructions-only --workers 4 --threat byzantine", "less than a third"),
        ("--workers 6 --faulty 3", "fewer than half"),
        ("--workers 40", "SMEA searches at most"),
        ("--step-size nan", "--step-size nan: use a number"),
        ("--step-size 2", "at most 1/L"),
        ("--rule median", "--rule: has no effect without a run file"),
        ("run.toml --faulty 2", "--faulty: has no effect with a run file"),
        ("absent.toml", "absent.toml"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(command, tmp_path, options, reason):
    with pytest.raises(InputError, match=reason):
        command(options)
    assert not (tmp_path / "out").exists()

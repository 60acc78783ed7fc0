"""From a sweep file to its runs, and to the names of their results."""

import shutil
from pathlib import Path

import pytest

from gtpd.errors import InputError
from gtpd_lab.sweep.cells import load_sweep
from gtpd_lab.sweep.trial import read_trial, trial_path
from tests.sweep.sweeps import loaded
from tests.tasks.idx_files import write_dataset

PAPER = Path(__file__).parents[2] / "examples" / "paper"


def firsts(sweep):
    return [cell.runs[0] for cell in sweep.cells]


@pytest.mark.parametrize(
    "grid",
    [
        '[grid]\n"rule.step_size" = [0.1, 0.2]\n"byzantine.attack" = ["alie", "ipm"]',
        '[grid]\nrule.step_size = [0.1, 0.2]\nbyzantine.attack = ["alie", "ipm"]',
        '[grid.Rule]\nstep-size = [0.1, 0.2]\n[grid.byzantine]\nattack = ["alie", "ipm"]',
    ],
)
def test_a_grid_is_every_combination_however_its_keys_are_written(tmp_path, grid):
    sweep = loaded(tmp_path, grid)
    expected = [(0.1, "alie"), (0.1, "ipm"), (0.2, "alie"), (0.2, "ipm")]
    assert [(run.rule.step_size, run.byzantine[0].attack) for run in firsts(sweep)] == expected
    assert [tuple(cell.labels.values()) for cell in sweep.cells] == expected
    assert sweep.keys == ["rule.step_size", "byzantine.attack"]


def test_variants_cross_the_shared_grid_and_keep_the_rest_of_the_base(tmp_path):
    text = """
        base.rule.step_size = 0.7
        grid.rounds = [5, 6]
        [[variant]]
        name = "told"
        rule = { name = "median", faulty = 2 }
        [[variant]]
        name = "radius"
        rule.name = "gt-pd"
        grid.rule.tau = [1, 2]
    """
    runs = firsts(loaded(tmp_path, text))
    assert {run.rule.step_size for run in runs} == {0.7}
    assert [(run.rounds, run.rule.name, run.rule.faulty) for run in runs[:2]] == [
        (5, "median", 2),
        (6, "median", 2),
    ]
    assert [(run.rounds, run.rule.tau) for run in runs[2:]] == [(5, 1), (5, 2), (6, 1), (6, 2)]


def test_a_table_is_merged_and_a_list_of_tables_replaced(tmp_path):
    text = """
        base = { rule = { step_size = 0.7 }, byzantine = [{ count = 3, strength = 9 }] }
        [grid]
        byzantine.start_round = [4]
        rule = [{ name = "gt-pd", tau = 2 }]
        [[variant]]
        name = "two groups"
        byzantine = [{ attack = "alie" }, { agents = [0, 2] }]
    """
    (cell,) = loaded(tmp_path, text).cells
    (run,) = cell.runs
    assert (run.rule.step_size, run.rule.tau, cell.labels["rule"]) == (0.7, 2, "name = gt-pd, tau = 2")
    assert [(g.attack, g.size, g.strength, g.start_round) for g in run.byzantine] == [
        ("alie", 1, None, 4),
        ("sign-flip", 2, None, 4),
    ]


@pytest.mark.parametrize(
    ("text", "overrides", "seeds", "expected"),
    [
        ("base.seed = 7", [], None, [7]),
        ("seeds = 3\nbase.seed = 7", [], None, [7, 8, 9]),
        ("seeds = 2", ["seed=10"], None, [10, 11]),
        ("seeds = [4, 2]", [], None, [4, 2]),
        ("grid.seed = [4, 2]", [], None, [4, 2]),
        ("seeds = [4, 2]", [], 3, [0, 1, 2]),
    ],
)
def test_seeds_repeat_one_cell(tmp_path, text, overrides, seeds, expected):
    (cell,) = loaded(tmp_path, text, *overrides, seeds=seeds).cells
    assert [run.seed for run in cell.runs] == expected


def test_a_path_is_relative_to_the_file_that_holds_it(tmp_path):
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs" / "run.toml").write_text('task.data_dir = "images"\nrule.name = "rule.py:Mine"')
    (run,) = firsts(loaded(tmp_path, 'base = "runs/run.toml"\ngrid.byzantine.attack = ["attack.py:Mine"]'))
    assert run.task.data_dir == tmp_path / "runs" / "images"
    assert run.rule.name == f"{tmp_path}/runs/rule.py:Mine"
    assert run.byzantine[0].attack == f"{tmp_path}/attack.py:Mine"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("gird.rounds = [1]", "gird: unknown key; did you mean 'grid'"),
        ('base = "absent.toml"', "base: .*absent.toml: No such file"),
        ("base = 3", "base: should be the path of a run file"),
        ("grid.rounds = 5", "grid.rounds: should list the values"),
        ("grid.rounds = []", "grid.rounds: should list the values"),
        ("grid.rounds = [5, 5]", "grid.rounds: a value is given twice"),
        ('[grid]\n"rule.tau" = [1]\nrule.tau = [2]', "grid.rule.tau: this key is given twice"),
        ("grid.rule.stepsize = [1]", "where rule.stepsize = 1: rule.stepsize: .*did you mean 'step_size'"),
        ("grid.rounds = [5, 0]", "where rounds = 0: rounds: should be greater"),
        ('grid."byzantine.3.count" = [1]', "byzantine.3.count: there is no entry 3"),
        ("seeds = 0", "seeds: should be how many"),
        ("seeds = [1, 1]", "seeds: a seed is given twice"),
        ("seeds = 2\ngrid.seed = [1]", "grid.seed: give either"),
        ("grid.seed = [0.5]", "grid.seed: should list whole numbers"),
        ("seeds = 1_000_000_000_000", "limit of 20,000 runs"),
        ("[grid]\n" + "".join(f"k{n} = [1, 2]\n" for n in range(100)), "limit of 20,000 runs"),
        ("[[variant]]\nrounds = 1", r"variant\[0\].name: this key is missing"),
        ('[[variant]]\nname = "a"\n[[variant]]\nname = "a"', "'a' is given twice"),
        ('[[variant]]\nname = "a"\nseed = 1', "all variants share their seeds"),
        ('versus = "tolf"\n[[variant]]\nname = "told"', "versus: .*did you mean 'told'"),
        (
            'grid.byzantine.count = [1]\n[[variant]]\nname = "a"\n"byzantine.0.count" = 2',
            "set this key twice",
        ),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named_with_its_file(tmp_path, text, message):
    with pytest.raises(InputError, match=f"sweep.toml.*{message}"):
        loaded(tmp_path, text)


@pytest.mark.parametrize(("text", "option"), [("grid.rounds = [5]", "rounds=9"), ("seeds = [1]", "seed=9")])
def test_an_option_that_the_sweep_would_overwrite_is_refused(tmp_path, text, option):
    with pytest.raises(InputError, match=f"--set {option}"):
        loaded(tmp_path, text, option)


def test_a_result_is_named_by_all_that_decides_it_and_nothing_else(tmp_path):
    def name(*overrides, curves=False):
        text = '[base]\ntask = { data = "mnist", data_dir = "a" }\nbyzantine = [{ attack = "a.py:A" }]'
        return trial_path(tmp_path, firsts(loaded(tmp_path, text, *overrides))[0], curves)

    write_dataset(tmp_path / "a")
    write_dataset(tmp_path / "other", rows=70)
    shutil.copytree(tmp_path / "a", tmp_path / "moved")
    (tmp_path / "a.py").write_text("one = 1")
    first = name()
    assert first == name("rounds=600") == name(f"task.data_dir={tmp_path}/moved")
    changed = [name("seed=1"), name("rounds=9"), name(f"task.data_dir={tmp_path}/other"), name(curves=True)]
    (tmp_path / "a.py").write_text("one = 2")
    assert len({first, *changed, name()}) == 6


def test_a_damaged_result_counts_as_missing(tmp_path):
    (tmp_path / "cut.json").write_text('{"diverged": null, "figu')
    assert read_trial(tmp_path / "cut.json") is None


@pytest.mark.parametrize("name", ["attacks", "skew", "layers", "ablations", "tuning"])
def test_the_papers_sweeps_share_the_setting_that_the_docs_state(name):
    for cell in load_sweep(PAPER / f"{name}.toml").cells:
        assert [run.seed for run in cell.runs] == [1, 2, 3, 4, 5]
        run = cell.runs[0]
        assert (run.task.data, run.task.loss, run.rounds) == ("mnist", "plain", 600)
        assert (run.network.size, run.network.degree, run.byzantine[0].size) == (20, 8, 4)

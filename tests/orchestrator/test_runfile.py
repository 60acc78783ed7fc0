import pytest

from gtpd.errors import InputError
from gtpd_orchestrator.manifest import load_or_create
from gtpd_orchestrator.runfile import load_run

CLEAN = """
[network]
agents = 6

[rule]
name = "gt-pd-l"
step_size = 0.5

[[byzantine]]
attack = "sign-flip"
"""


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides):
        (tmp_path / "run.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_run(tmp_path / "run.toml", overrides)

    return load


def test_every_key_has_a_default(load):
    run = load("")
    assert (run.rounds, run.network.size, run.task.data, run.rule.name) == (600, 10, "digits", "gt-pd-c")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.upper(),
        CLEAN.replace("step_size", "step-size").replace("sign-flip", "sign_flip"),
        CLEAN.replace("6", '"6"'),
    ],
)
def test_a_file_as_people_type_it_means_the_same(load, text):
    assert load(text) == load(CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ronuds = 3", "ronuds: unknown key; did you mean 'rounds'"),
        ("step_size = 0.1", r"step_size: unknown key; it belongs under \[rule\]"),
        ("[rule]\nstepsize = 1", "rule.stepsize: unknown key; did you mean 'step_size'"),
        ("[rule]\nname = 'gt-pd-x'", "rule.name: 'gt-pd-x' is unknown; did you mean"),
        ("[rule]\nname = 'gt-pd'\nbeta = 0.1", "rule.beta: unknown key"),
        ("[rule]\nstep_size = nan", "rule.step_size: should be a finite number"),
        ("[rule]\nstep_size = 0,5", "not valid TOML.*line 2"),
        ("rounds = 0", "rounds: should be greater than or equal to 1"),
        ("rounds = true", "rounds: cannot be true or false"),
        ("rounds = 1\nRounds = 2", "given twice"),
        ("task = 'mnist'", "task: should be a table"),
        ("[byzantine]\ncount = 1", r"byzantine: should be a list.*\[\["),
        ("[[byzantine]]\nattack = 'signflip'", r"byzantine\[0\].attack: .*did you mean 'sign-flip'"),
        ("[[byzantine]]\nagents = [10]", "there is no agent 10"),
        ("[[byzantine]]\ncount = 10", "leave none honest"),
        ("[network]\nagents = 3\nnames = ['a', 'b']", "network.names: 2 are given for 3 agents"),
        ("[network]\nnames = ['a', 'a']", "'a' is given twice"),
        ('[network]\nnames = ["a", "\\u001b[2J"]', r"network.names\[1\]: .*control"),
        ("[network]\naddresses = ['a:1', 'b']", r"network.addresses\[1\]: 'b' is not an address"),
        ("[network]\nedges = [[0, 1], [1, 1]]", "must join two agents"),
        ("[network]\nagents = 100_000", "network.agents: should be less than or equal to 10000"),
        ("rounds = 3".encode("utf-16"), "save it with the UTF-8 encoding"),
        ("#" * 2**21, "limit of 1 MiB"),
        ("a = " + "[" * 5000, "not valid TOML"),
    ],
    ids=range(24),
)
def test_a_wrong_file_gets_one_line_that_names_the_file_and_the_key(load, text, message):
    with pytest.raises(InputError, match=f"^[^\n]*run.toml: .*{message}[^\n]*$"):
        load(text)


def test_overrides_reach_any_key(load):
    run = load(
        CLEAN, "rounds=5", "task.model=mlp", "rule.tau=1e-2", "byzantine.count=2", "byzantine.1.attack=hug"
    )
    assert (run.rounds, run.task.model, run.rule.tau) == (5, "mlp", 0.01)
    assert [(group.size, group.attack) for group in run.byzantine] == [(2, "sign-flip"), (1, "hug")]


@pytest.mark.parametrize(
    "override", ["rounds", "=3", "network.agents.x=1", "byzantine.7.count=1", "task.modle=mlp"]
)
def test_a_wrong_override_is_blamed(load, override):
    with pytest.raises(InputError, match="--set"):
        load(CLEAN, override)


def test_paths_are_relative_to_the_file(load, tmp_path):
    assert load("[task]\ndata_dir = '../idx'").task.data_dir == tmp_path.parent / "idx"


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ("rule.tau=0.2", "rule.tau"),
        ("rounds=599", "rounds"),
        ("byzantine.attack=hug", r"byzantine\[0\].attack"),
    ],
)
def test_a_run_that_has_begun_may_grow_longer_but_not_change(load, tmp_path, change, key):
    begun = load_or_create(load(CLEAN), "run.toml", tmp_path)
    begun.save(tmp_path)
    longer = load_or_create(load(CLEAN, "rounds=700", "task.data_dir=moved"), "run.toml", tmp_path)
    assert (longer.id, longer.groups, longer.run.rounds) == (begun.id, begun.groups, 700)
    with pytest.raises(InputError, match=f"run.toml: {key} is now"):
        load_or_create(load(CLEAN, change), "run.toml", tmp_path)


@pytest.mark.parametrize(
    ("network", "rule"),
    [
        ("edges = [[0, 1], [1, 2], [2, 0]]", "gt-pd-c"),
        ("edges = [[0, 1], [1, 2], [1, 0]]", "gt-pd-a"),
        ("agents = 5\ndegree = 4", "gt-pd-c"),
        ("topology = 'ring'", "gt-pd-a"),
    ],
)
def test_the_default_rule_follows_the_graph(load, network, rule):
    assert load(f"[network]\n{network}").rule.name == rule


def test_a_run_that_names_no_rule_goes_on_under_the_default_that_it_began_with(load, tmp_path):
    load_or_create(load("", "rule.name=gt-pd-a"), "run.toml", tmp_path).save(tmp_path)
    assert (
        load_or_create(load("rounds = 700"), "run.toml", tmp_path).federation().plan(0).rule.name == "gt-pd-a"
    )
    with pytest.raises(InputError, match=r"rule\.name is now 'gt-pd-c'"):
        load_or_create(load("", "rule.name=gt-pd-c"), "run.toml", tmp_path)

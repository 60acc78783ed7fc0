import textwrap
from pathlib import Path

import pytest
import torch
from torch import nn

from gtpd.daemon.handshake import Handshake
from gtpd.errors import InputError, RunError
from gtpd.loading import load_task
from gtpd.state.folder import StateFolder
from gtpd.tasks.settings import Sources
from gtpd.training.flat_model import FlatModel
from gtpd.training.task import Task
from gtpd_lab.simulation.engine import simulate
from gtpd_lab.sweep.trial import perform
from gtpd_orchestrator.federation import lay_out
from gtpd_orchestrator.runfile import parse_run

HERE = Path(__file__).parent
AWKWARD = "awkward_task.py:make"


def federation(factory=AWKWARD, folder=HERE, **table):
    table = {"network": {"agents": 5}, "task": {"factory": factory}} | table
    return lay_out(parse_run(table, (), source="run.toml", folder=folder))


def site(agent=0, first_round=1, **options):
    run = federation(**options)
    return load_task(run.plan(agent), run.run.sources(agent), first_round)


def written(folder, model="nn.Linear(2, 1)", batches="[torch.ones(2)]", loss="model(batch).sum()", more=""):
    """A site whose task is in a new file."""
    source = f"""
        import gtpd, torch
        from torch import nn
        def make(agent):
            return gtpd.Task({model}, {batches}, lambda model, batch: {loss}, {more})
    """
    name = f"task_{len(list(folder.glob('*.py')))}.py"
    (folder / name).write_text(textwrap.dedent(source))
    return site(factory=name, folder=folder)


def handshake(of):
    return Handshake(federation().plan(0), of)


def test_a_plan_holds_no_path_and_an_agent_never_falls_back_to_built_in_data():
    plan = federation().plan(0)
    assert "awkward" not in plan.model_dump_json()
    with pytest.raises(InputError, match=r"--task my_task\.py:make"):
        load_task(plan, Sources())


def test_each_agent_is_given_its_own_data_by_name_or_by_index():
    task = {"factory": AWKWARD, "data": "sites/{agent}.pt"}
    assert federation(task=task).run.sources(3).data == HERE / "sites" / "3.pt"
    named = federation(task=task, network={"names": ["north", "south"]})
    assert named.run.sources(1).data == HERE / "sites" / "south.pt"


def test_a_key_that_a_factory_would_ignore_is_refused():
    with pytest.raises(InputError, match=r"task\.batch_size: a factory decides"):
        federation(task={"factory": AWKWARD, "batch_size": 8})


def test_agents_start_alike_and_then_draw_differently():
    hellos, draws = [], set()
    for agent, first_round in [(0, 1), (1, 1), (1, 50)]:
        hellos.append(handshake(site(agent, first_round)).hello)
        draws.add(torch.rand(1).item())
    assert hellos[0] == hellos[1] == hellos[2]
    assert len(draws) == 3


def test_frozen_parameters_are_not_sent_tied_ones_once_and_unused_ones_stay_put():
    task = site().task
    flat_model = FlatModel(task)
    assert flat_model.size == 2 * 48 + 48 * 48 + 2 * 48 + 12 + 490
    weights = flat_model.state_dict(flat_model.decision() - flat_model.gradient(flat_model.decision())[1])
    before = site().task.model.state_dict()
    changed = {name for name in before if not torch.equal(before[name], weights[name])}
    assert {name.partition(".")[0] for name in changed} == {"norm", "hidden", "tied", "head"}


def test_steps_too_small_for_bfloat16_add_up():
    model = nn.Linear(1, 1, bias=False, dtype=torch.bfloat16)
    nn.init.ones_(model.weight)
    flat_model = FlatModel(Task(model, [None], lambda model, _: model.weight.sum()))
    decision = flat_model.decision()
    for _ in range(500):
        decision = decision - 1e-3 * flat_model.gradient(decision)[1]
    assert flat_model.state_dict(decision)["weight"].item() == 0.5


def test_a_layer_that_edits_its_weights_leaves_the_rules_state_alone_and_sparse_gradients_work():
    model = nn.Embedding(3, 2, max_norm=0.1, sparse=True)
    flat_model = FlatModel(Task(model, [torch.tensor([1])], lambda model, batch: model(batch).sum()))
    decision = torch.ones(6)
    assert flat_model.gradient(decision)[1].tolist() == [0, 0, 1, 1, 0, 0]
    assert decision.tolist() == [1] * 6


def test_evaluation_leaves_each_layer_in_the_mode_that_it_was_given():
    task = site().task
    task.model.norm.eval()
    flat_model = FlatModel(task)
    flat_model.evaluate(flat_model.decision())
    assert (task.model.norm.training, task.model.dropout.training) == (False, True)


@pytest.mark.parametrize(
    ("model", "told"),
    [
        ("nn.Linear(3, 1)", "parameter weight (float32[1, 2]) is missing, or has another shape"),
        ("nn.Linear(2, 1).double()", "parameter weight (float32[1, 2]) is missing, or has another shape"),
        ("nn.Linear(2, 1, bias=False)", "parameter bias (float32[1]) is missing"),
        ("[torch.rand(1), nn.Linear(2, 1)][1]", "parameter weight (float32[1, 2]) starts from other values"),
    ],
)
def test_a_difference_names_the_tensor(tmp_path, model, told):
    assert told in handshake(written(tmp_path)).difference(handshake(written(tmp_path, model)).hello)


def test_a_checkpoint_is_not_read_into_another_model(tmp_path):
    folder, wider = StateFolder(tmp_path), handshake(written(tmp_path, "nn.Linear(3, 1)"))
    wider.pin(folder, trained=False)
    handshake(written(tmp_path)).pin(folder, trained=False)
    with pytest.raises(InputError, match=r"trained on another task: parameter weight"):
        wider.pin(folder, trained=True)


@pytest.mark.parametrize(
    ("parts", "told"),
    [
        ({"model": "1 / 0"}, r'(?s)task_0.py", line 5, in make.*ZeroDivisionError'),
        ({"batches": "(1 / 0 for _ in [0])"}, r"(?s)in <genexpr>.*ZeroDivisionError"),
        ({"loss": "model(torch.ones(3))"}, r"(?s)in <lambda>.*shapes cannot be multiplied"),
        ({"loss": "model(batch).exp().add_(1)"}, r"(?s)backward pass.*inplace operation"),
        ({"loss": "model(batch).item()"}, r"loss should return one number as a tensor"),
        ({"batches": "torch.utils.data.DataLoader([])"}, r"batches are empty"),
        ({"more": "lambda model: 0.9"}, r"evaluate should return names"),
        ({"model": "nn.LazyLinear(1)"}, r"weight has no shape yet"),
        ({"model": "nn.Linear(2, 1).requires_grad_(False)"}, r"0 trainable parameters"),
        ({"model": "None"}, r"should return gtpd.Task"),
    ],
)
def test_a_fault_in_the_task_is_told_without_our_own_frames(tmp_path, parts, told):
    def start():
        flat_model = FlatModel(written(tmp_path, **parts).task)
        flat_model.gradient(flat_model.decision())
        flat_model.evaluate(flat_model.decision())

    with pytest.raises(InputError, match=told) as caught:
        start()
    assert "gtpd/tasks" not in str(caught.value)


@pytest.mark.parametrize(
    ("factory", "told"), [("missing.py:make", "no such file"), ("awkward_task.py:mak", "did you mean 'make'")]
)
def test_a_wrong_name_is_told(factory, told):
    with pytest.raises(InputError, match=told):
        site(factory=factory)


@pytest.mark.parametrize("device", ["cuda:99", "gpu", "meta"])
def test_a_device_that_is_not_there_is_refused(device):
    with pytest.raises(InputError, match=f"--device {device}"):
        load_task(federation().plan(0), Sources(factory=str(HERE / AWKWARD), device=device))


def test_the_simulator_runs_a_factory_and_refuses_what_it_cannot():
    table = {"rounds": 30, "byzantine": [{"attack": "fixed"}]}
    assert simulate(federation(**table), curves=False).accuracy > 0.7
    with pytest.raises(InputError, match=r"agent-1: parameter head.bias .* starts from other values"):
        simulate(federation("awkward_task.py:odd_one_out"))
    with pytest.raises(InputError, match="changes class labels"):
        simulate(federation(byzantine=[{"attack": "label-flip"}]))


def test_a_sites_own_file_is_never_passed_over_for_built_in_data():
    with pytest.raises(InputError, match="trains on the built-in digits"):
        load_task(federation(task={}).plan(0), Sources(data=Path(__file__)))


def test_a_sweep_refuses_a_task_without_an_accuracy(tmp_path):
    written(tmp_path, more="lambda model: {'score': 1}")
    with pytest.raises(InputError, match="compared by accuracy"):
        perform(federation("task_0.py", tmp_path, rounds=2).run, False, tmp_path / "trial.json")


def test_an_optimiser_step_inside_the_loss_is_refused_where_it_would_be_discarded(tmp_path):
    def gradient(parameters):
        loss = f"(torch.optim.SGD({parameters}, 0.1).step(), model(batch).sum())[1]"
        flat_model = FlatModel(written(tmp_path, loss=loss).task)
        return flat_model.gradient(flat_model.decision())[1]

    with pytest.raises(InputError, match=r"steps an optimiser.*optimizer=lambda"):
        gradient("model.parameters()")
    assert gradient("nn.Linear(1, 1).parameters()").tolist() == [1, 1, 1]


def test_a_buffer_that_has_overflowed_is_never_checkpointed():
    model = nn.BatchNorm1d(1)
    model.register_buffer("mask", torch.tensor([0, -torch.inf]))
    batches = [torch.tensor([[0.0], [1.0]]), torch.tensor([[0.0], [1e22]])]
    flat_model = FlatModel(Task(model, batches, lambda model, batch: model(batch).sum()))
    flat_model.gradient(decision := flat_model.decision())
    assert flat_model.buffers()["buffer/mask"].isinf().any()
    flat_model.gradient(decision)
    with pytest.raises(RunError, match="running_var is no longer finite"):
        flat_model.buffers()

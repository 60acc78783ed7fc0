"""A user's rule in one file, from the run file to an agent."""

from pathlib import Path

import pytest
import torch

from gtpd.errors import InputError
from gtpd.rules.registry import make_rule
from tests.rules.test_baselines import STEP, Holder, mix, scene, settings

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_example_travels_as_a_name_and_a_hash_and_runs():
    pinned, file = settings("my_rule.py:MyRule", radius=0.3, step_size=0.5).pin(EXAMPLES)
    sent = Holder(rule=pinned).model_dump_json()
    assert "my_rule" not in sent
    rule = make_rule(Holder.model_validate_json(sent).rule, file)
    assert (rule.settings.name, rule.settings.step_size) == ("MyRule", 0.5)
    own, inbox, edges = scene()
    state, _ = rule.combine(rule.start(own, edges), inbox, edges, STEP)
    torch.testing.assert_close(
        state["decision"], mix(settings("clipped-gossip", tau=0.3), own, inbox, edges)[0]
    )
    assert make_rule(settings("my_rule.py:MyRule"), file).constants == {"radius": 1.0}


def test_no_file_runs_unless_the_agent_was_given_it_and_it_matches(tmp_path):
    file = tmp_path / "other.py"
    file.write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    with pytest.raises(InputError, match="give its file with --rule FILE"):
        make_rule(settings(f"{file}:MyRule"))
    with pytest.raises(InputError, match="not the file that this run was planned with"):
        make_rule(settings("my_rule.py:MyRule").pin(EXAMPLES)[0], file)
    with pytest.raises(InputError, match="uses the built-in rule gossip"):
        make_rule(settings("gossip"), file)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("my_rule.py", {}, "rule.name: .* write the file and the class"),
        ("os:system", {}, "rule.name: .* names no plug-in"),
        ("absent.py:MyRule", {}, "absent.py: No such file"),
        ("my_rule.py:MyRul", {}, "did you mean 'MyRule'"),
        ("my_rule.py:MyRule", {"radios": 1}, "rule.radios: .* did you mean 'radius'"),
        ("my_rule.py:MyRule", {"radius": "big"}, "rule.radius: .* are numbers"),
        ("my_rule.py:MyRule", {"radius": float("nan")}, "rule.radius: .* are numbers"),
        ("my_rule.py:MyRule", {"sha256": "0" * 64}, "rule.sha256: is worked out"),
    ],
)
def test_a_wrong_table_gets_one_message(name, keys, message):
    with pytest.raises(InputError, match=message):
        make_rule(*settings(name, **keys).pin(EXAMPLES))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def (", "SyntaxError.*line 1"),
        ("\nimport absent_module", "line 2: ModuleNotFoundError"),
        ("class Mine: ...", "has no subclass of Rule named Mine"),
        ("import gtpd\nclass Mine(gtpd.Rule): ...", "define absorb, combine, start"),
        ("import gtpd\nclass Mine(gtpd.Rule): start = absorb = combine = print", "Mine.channels should be"),
        pytest.param("#" * (1 << 20) + "\n", "larger than the limit", id="huge"),
    ],
)
def test_a_wrong_file_gets_one_message(tmp_path, source, message):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(InputError, match=message):
        make_rule(*settings("mine.py:Mine").pin(tmp_path))

"""Intervals, sheets and the page, from made-up trials."""

import math
import re
from html import unescape

import pytest

from gtpd_lab.experiments import estimate
from gtpd_lab.results import as_csv
from gtpd_lab.sweep.findings import LEAD, cautions, cell_rows, columns, round_rows, run_rows
from gtpd_lab.sweep.page import arrange, render
from tests.sweep.sweeps import loaded, made_up, rows


def variants(*names):
    return "".join(f"[[variant]]\nname = '{name}'\n" for name in names)


def test_the_interval_is_students():
    # From a table: t = 2.776 at four degrees of freedom.
    assert estimate([1, 2, 3, 4, 5]) == pytest.approx((3, 2.776 * math.sqrt(2.5 / 5)), rel=1e-3)


def test_one_seed_has_no_interval_and_a_blown_up_seed_leaves_no_mean():
    assert estimate([2.0]) == pytest.approx((2, math.nan), nan_ok=True)
    assert math.isnan(estimate([1.0, 2.0, math.inf]).mean)


def test_the_lead_is_paired_by_seed_and_by_grid_value(tmp_path):
    sweep = loaded(tmp_path, "seeds = 3\nversus = 'old'\ngrid.rounds = [1, 2]\n" + variants("new", "old"))
    findings = made_up(
        sweep,
        lambda cell, run: run.seed / 10 + run.rounds * (0.03 if cell.labels["variant"] == "new" else 0.02),
    )
    first, second, baseline, _ = (finding.metric(LEAD) for finding in findings.cells)
    assert [*first, *second] == pytest.approx([0.01, 0, 0.02, 0])
    assert math.isnan(baseline.mean)


def test_text_that_a_spreadsheet_would_run_stays_text_and_numbers_stay_numbers(tmp_path):
    names = ["=1+1", "+a", "-a", "@a", " =a", 'a,"b']
    text = "base.rule.name = 'gt-pd'\ngrid.rule.s0 = [-1]\n" + variants(*names)
    findings = made_up(loaded(tmp_path, text), lambda cell, run: math.inf)
    for sheet in (run_rows, cell_rows, round_rows):
        table = rows(as_csv(sheet(findings)))
        assert {row["variant"] for row in table} == {"'=1+1", "'+a", "'-a", "'@a", "' =a", 'a,"b'}
        assert {row["rule.s0"] for row in table} == {"-1"}
        assert table[-1].get("accuracy", table[-1].get("loss")) == ""


def test_every_cell_is_in_exactly_one_panel(tmp_path):
    text = "grid.task.loss = ['plain', 'balanced']\ngrid.rounds = [1, 2]\n" + variants("a", "b", "own")
    findings = made_up(loaded(tmp_path, text + "grid.rule.step_size = [1, 2, 3]"))
    panels = arrange(findings)
    assert [(panel.title, panel.between, panel.across) for panel in panels] == [
        ("task.loss = plain", "variant", "rounds"),
        ("task.loss = balanced", "variant", "rounds"),
        ("own: task.loss = plain", "rounds", "rule.step_size"),
        ("own: task.loss = balanced", "rounds", "rule.step_size"),
    ]
    placed = [finding for panel in panels for line in panel.lines.values() for finding in line.values()]
    assert sorted(map(id, placed)) == sorted(map(id, findings.cells))


@pytest.mark.filterwarnings("error")
def test_the_page_stands_alone_and_users_text_stays_text(tmp_path):
    names = ["<script>x</script>", r"_$\frac$", "规则"]
    sweep = loaded(tmp_path, "title = '<img src=x>'\nseeds = 2\n" + variants(*names))
    page = render(made_up(sweep, lambda cell, run: 0.8 + run.seed / 50))
    assert not re.search(r"<(script|img|link)|href=\"[^#]", page)
    assert "81.0 ± 12.7" in page
    for chart in re.findall("<svg.*?</svg>", page, re.DOTALL):
        assert all(name in unescape(chart) for name in names)
    assert page.count("<svg") == 2


def test_one_model_has_no_disagreement_and_a_rule_that_changes_with_the_graph_is_pointed_out(tmp_path):
    alike = made_up(loaded(tmp_path, "grid.rounds = [1, 2]"))
    assert columns(alike) == ["accuracy", "worst_accuracy", "honest_edge_weight", "byzantine_edge_weight"]
    assert not cautions(alike)
    mixed = made_up(loaded(tmp_path, "grid.network.topology = ['complete', 'ring']"))
    assert "disagreement" in columns(mixed)
    assert "between gt-pd-a and gt-pd-c" in cautions(mixed)[0]

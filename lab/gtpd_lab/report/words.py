"""A run in words, for the terminal and the report alike."""

import math
from collections import defaultdict
from collections.abc import Sequence

from gtpd.plugins import short_name
from gtpd_lab.outcome import HIGHER_IS_BETTER, Outcome, lowest, mean, total
from gtpd_lab.report.sites import doubts, percent, spelling, title
from gtpd_lab.summary import summarise
from gtpd_orchestrator.federation import Federation

NAMES_LISTED = 5
RULE_NOTES = {"gt-pd-a": "default", "gt-pd-l": "paper's", "gt-pd": "paper's", "gt": "no defence"}
# Attackers' edges count as shut out below this share of frames kept, and as weakened below this share of an
# honest edge's weight.
SHUT_OUT, WEAKENED = 0.1, 0.8
OFTEN_MISSING = 0.25


def listed(words: Sequence[str]) -> str:
    if len(words) > NAMES_LISTED:
        words = [*words[: NAMES_LISTED - 1], f"{len(words) - NAMES_LISTED + 1} others"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def who_attacked(federation: Federation) -> str:
    by_attack = defaultdict(list)
    for agent, group in federation.attackers.items():
        by_attack[short_name(group.attack)].append(federation.run.network.name(agent))
    return "; ".join(f"{listed(names)} with {attack}" for attack, names in by_attack.items())


def describe(federation: Federation) -> str:
    run = federation.run
    attack = f"Attacking: {who_attacked(federation)}." if federation.attackers else "Nobody attacks."
    graph = "a graph of given edges" if run.network.edges else f"a {run.network.shape} graph"
    rule = short_name(run.rule.name)
    return f"{rule}: {run.network.size} agents train on {run.task.title} over {graph}. {attack}"


def setting(federation: Federation) -> list[str]:
    run, task = federation.run, federation.run.task
    model = "linear" if task.is_table and task.model == "softmax" else task.model
    what = f"{task.label} from {task.title}" if task.label else task.title
    graph = [] if run.network.edges else [f"{run.network.shape} graph"]
    return [
        short_name(run.rule.name),
        what if task.factory else f"{what}, {model}",
        *graph,
        f"{run.rounds} rounds",
    ]


def headline_figures(outcome: Outcome) -> dict[str, str]:
    """By what each is. We cannot tell which agent is the worst by a figure that a user has made up."""
    name = outcome.headline
    if name is None:
        return {}
    picks = {"worst": lowest, "mean": mean} if name in HIGHER_IS_BETTER else {"mean": mean}
    return {
        f"{word}\n{title(name)}": spelling(name)(pick(outcome.measured(name))) for word, pick in picks.items()
    }


def relative_weight(outcome: Outcome) -> float:
    """An attacker's edge beside an honest one, in the second half."""
    honest = total(outcome.second_half, outcome.federation.honest).weight
    return total(outcome.second_half, outcome.federation.attackers).weight / honest if honest else math.nan


def verdict(outcome: Outcome) -> str:
    """The page's headline."""
    federation = outcome.federation
    count, size = len(federation.attackers), len(federation.graph)
    if not outcome.staged:
        names = listed([federation.run.network.name(agent) for agent in federation.attackers]) or "nobody"
        return f"{len(outcome.histories)} of {size} sites reported. They distrusted {names}."
    if not count:
        return f"{size} agents trained together, and nobody attacked."
    fate = total(outcome.second_half, federation.attackers)
    if not fate.heard:
        became = "were not heard in the second half"
    elif fate.kept_share < SHUT_OUT:
        became = "were dropped"
    elif relative_weight(outcome) < WEAKENED:
        became = f"were cut to {percent(relative_weight(outcome), 0)} of an honest edge's weight"
    else:
        became = "kept their say"
    return f"{count} of {size} agents attacked. Their edges {became}."


def cautions(outcome: Outcome) -> list[str]:
    """What a reader must know before trusting the figures."""
    name = outcome.federation.run.network.name
    by_reason = [f"{name(agent)} did not finish: {reason}" for agent, reason in outcome.unfinished.items()]
    found = by_reason[:NAMES_LISTED]
    if len(by_reason) > NAMES_LISTED:
        found.append(f"{len(by_reason) - NAMES_LISTED} more did not finish")
    if outcome.absent:
        found.append(f"no figures were handed in for {listed([name(agent) for agent in outcome.absent])}")
    missing = total(outcome.whole_run, outcome.federation.attackers).missing_share
    if outcome.staged and missing > OFTEN_MISSING:
        found.append(
            f"{percent(missing, 0)} of the attackers' frames were late or unusable, so the rule did not see "
            'them; timing.wait = "strict" waits for late ones'
        )
    return [*found, *doubts(outcome)]


def comparison_rows(outcomes: Sequence[Outcome]) -> list[tuple[str, ...]]:
    """Headings, then a row for each."""
    rows: list[tuple[str, ...]] = [
        ("rule", *headline_figures(outcomes[0]), "honest\nedges kept", "attackers'\nedges kept", "rounds/s")
    ]
    for outcome in outcomes:
        summary = summarise(outcome)
        rule, speed = summary["rule"], summary["rounds_per_second"]
        rows.append(
            (
                f"{rule} ({RULE_NOTES[rule]})" if rule in RULE_NOTES else rule,
                *headline_figures(outcome).values(),
                percent(summary["edges_kept"]["honest"]),
                percent(summary["edges_kept"]["byzantine"]),
                f"{speed:.0f}" if speed >= 10 else f"{speed:.2g}" if speed > 0 else "n/a",
            )
        )
    return rows

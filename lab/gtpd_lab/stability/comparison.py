"""The runs that `gtpd stability RUN.toml` compares: the file's rule, any others, and SMEA at a server."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gtpd.config import read_toml
from gtpd.errors import InputError
from gtpd.rules.settings import RuleSettings, ServerSettings
from gtpd_orchestrator.overrides import apply_override
from gtpd_orchestrator.runfile import RunFile, parse_run
from gtpd_orchestrator.sections import Simulation

REFERENCE_RULE = "server, smea"
# A run file's seed is below this.
SEEDS = 2**63


@dataclass(frozen=True)
class RuleComparison:
    source: str
    # For each rule, one run for each seed.
    runs: Mapping[str, Sequence[RunFile]]
    cautions: Sequence[str]


def load_comparison(path: Path, overrides: Sequence[str], rules: Sequence[str], pairs: int) -> RuleComparison:
    table = read_toml(path)
    own = parse_run(table, overrides, source=str(path), folder=path.parent)
    if own.task.is_table or own.task.factory:
        raise InputError(
            f"{path}: task: the study swaps one training image for another, so it needs built-in data; use "
            'data = "digits", "mnist" or "fashion-mnist"'
        )
    # The other rules keep the file's step size and schedule, and take the defaults of their own constants.
    shared = own.rule.model_dump(include=set(RuleSettings.model_fields) - {"name", "compression"})
    runs, cautions = {_label(own.rule): own}, []
    for name in rules:
        # The rule's name is read as `--set` reads it, so that a plug-in's path is relative to the shell.
        rule = apply_override({"rule": shared}, f"rule.name={name}")
        settings = parse_run(rule, (), source=f"--rule {name}", folder=path.parent).rule
        runs.setdefault(_label(settings), _with_rule(own, settings))

    server = ServerSettings(**shared, name="server", aggregator="smea", faulty="oracle")
    try:
        server.pipeline.check(own.network.size, sum(group.size for group in own.byzantine))
        runs.setdefault(REFERENCE_RULE, _with_rule(own, server))
    except ValueError as error:
        cautions.append(f"SMEA at a server is left out: it {error}")
    seeded = {
        label: [run.model_copy(update={"seed": (own.seed + pair) % SEEDS}) for pair in range(pairs)]
        for label, run in runs.items()
    }
    return RuleComparison(path.name, seeded, cautions)


def _with_rule(run: RunFile, rule: RuleSettings) -> RunFile:
    # Two-tier dropout belongs to the file's rule, and a server hears every agent.
    loss = 0.0 if isinstance(rule, ServerSettings) else run.simulation.frame_loss
    return run.model_copy(update={"rule": rule, "simulation": Simulation(frame_loss=loss)})


def _label(rule: RuleSettings) -> str:
    if isinstance(rule, ServerSettings):
        return ", ".join(filter(None, ("server", rule.pre_aggregator, rule.aggregator)))
    return Path(rule.name).name

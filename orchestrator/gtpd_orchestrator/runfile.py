"""The run file. docs/run-file.md describes every key."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import Field, ModelWrapValidatorHandler, PrivateAttr, model_validator

from gtpd.config import BadKeyError, Section, fold_key, fold_keys, read_toml, validate
from gtpd.errors import InputError, naming
from gtpd.plan import RoundCount, Seed
from gtpd.plugins import anchored
from gtpd.rounds.timing import Timing
from gtpd.rules.registry import AnyRuleSettings
from gtpd.rules.settings import (
    CONSENSUS_RULE,
    DEFAULT_RULE,
    NEEDS_GRADIENTS,
    NO_LOCAL_STEPS,
    DropoutSettings,
    PluginSettings,
    RuleSettings,
    ServerSettings,
)
from gtpd.tasks.settings import Sources
from gtpd.tasks.training import TrainingSettings
from gtpd_orchestrator.attacks import ATTACKS
from gtpd_orchestrator.overrides import apply_override, with_value
from gtpd_orchestrator.sections import Byzantine, Network, Simulation, refuse_repeats
from gtpd_orchestrator.task_section import AGENT, TaskSection, is_path


class RunFile(Section):
    rounds: RoundCount = 600
    seed: Seed = 0
    certificate_days: int = Field(365, ge=1, le=36_500)
    network: Network = Field(default_factory=Network)
    task: TaskSection = Field(default_factory=TaskSection)
    rule: AnyRuleSettings = Field(default_factory=RuleSettings)
    training: TrainingSettings = Field(default_factory=TrainingSettings)
    timing: Timing = Field(default_factory=Timing)
    byzantine: list[Byzantine] = Field(default_factory=list)
    simulation: Simulation = Field(default_factory=Simulation)

    _names_rule: bool = PrivateAttr(True)

    @model_validator(mode="wrap")
    @classmethod
    def _with_default_rule(cls, table: object, validated: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(table, dict):
            return validated(table)
        folded = fold_keys(table)
        rule = folded.get("rule", {})
        if not isinstance(rule, dict) or {"name", "sha256"} & set(map(fold_key, rule)):
            return validated(table)
        run = validated({"network": folded.get("network", {})})
        name = CONSENSUS_RULE if run.network.is_complete else DEFAULT_RULE
        run = validated(folded | {"rule": rule | {"name": name}})
        run._names_rule = False
        return run

    @property
    def names_rule(self) -> bool:
        return self._names_rule

    def resuming(self, earlier: RunFile) -> Self:
        """A run that names no rule goes on under the default that it was started with."""
        if self._names_rule or earlier.rule.name not in (CONSENSUS_RULE, DEFAULT_RULE):
            return self
        return self.under(earlier.rule.name)

    def under(self, rule: str) -> Self:
        """For a change between the two default rules, which take the same keys."""
        return self.model_copy(update={"rule": self.rule.model_copy(update={"name": rule})})

    @model_validator(mode="after")
    def _check(self) -> Self:
        size = self.network.size
        named = [agent for group in self.byzantine for agent in group.agents or ()]
        refuse_repeats("byzantine.agents", named)
        if named and max(named) >= size:
            raise BadKeyError("byzantine.agents", f"there is no agent {max(named)}; use 0 to {size - 1}")
        attackers = sum(group.size for group in self.byzantine)
        if attackers >= size:
            raise BadKeyError("byzantine", f"{attackers} attackers among {size} agents leave none honest")
        self._check_training()
        if self.simulation.p_h is not None and not isinstance(self.rule, DropoutSettings):
            raise BadKeyError(
                "simulation.p_h", 'needs rule.name = "gt-pd" or "gt-pd-l"; remove it or use one'
            )
        if self.simulation.frame_loss and isinstance(self.rule, ServerSettings):
            raise BadKeyError(
                "simulation.frame_loss", "a server hears every agent; remove it or use another rule"
            )
        return self

    def _check_training(self) -> None:
        rule = self.rule
        if self.training.takes_steps() and rule.name in NO_LOCAL_STEPS:
            raise BadKeyError("rule.name", f"{rule.name} {NEEDS_GRADIENTS}")
        if self.training.optimizer and rule.step_size != type(rule).model_fields["step_size"].default:
            raise BadKeyError(
                "rule.step_size", "is not used with training.optimizer; set training.learning_rate instead"
            )

    def sources(self, agent: int, device: str = "cpu") -> Sources:
        """What that agent's own command line would say. `{agent}` is its name, or else its index."""
        task, names = self.task, self.network.names
        if not task.factory and not is_path(task.data):
            return Sources(None if task.data == "digits" else task.data_dir, device=device)
        data = task.data.replace(AGENT, names[agent] if names else str(agent))
        return Sources(Path(data) if data else None, task.factory, device)

    def planned_rule(self) -> tuple[RuleSettings, Path | None]:
        """The rule as a plan carries it, and its file if it is a plug-in."""
        return self.rule.pin(Path()) if isinstance(self.rule, PluginSettings) else (self.rule, None)


def refuse_simulator_only(run: RunFile, source: str | Path) -> None:
    """For the commands that start real agents."""
    keys = [f"simulation.{key}" for key in run.simulation.model_dump(exclude_defaults=True)]
    keys += [
        f'byzantine[{number}].attack = "{group.attack}"'
        for number, group in enumerate(run.byzantine)
        if group.size and group.attack in ATTACKS and ATTACKS[group.attack].omniscient
    ]
    if run.task.is_table and not run.task.columns:
        raise InputError(
            f"{source}: task.columns: the sites must agree on their columns; draft them with `gtpd schema "
            "TABLE.csv --label COLUMN`, and add its output to this file"
        )
    if keys:
        raise InputError(
            f"{source}: {keys[0]}: only a simulation can do this; change it, or use `gtpd simulate`"
        )
    with naming(source):
        run.rule.check_without_simulator()


def load_run(path: Path, overrides: Sequence[str] = ()) -> RunFile:
    """The run file with each `table.key=value` applied, and its paths made absolute."""
    return parse_run(read_toml(path), overrides, source=str(path), folder=path.parent)


def parse_run(table: dict[str, Any], overrides: Sequence[str], *, source: str, folder: Path) -> RunFile:
    for override in overrides:
        table = apply_override(table, override)
    source = f"{source} with --set" if overrides else source
    run = validate(RunFile, _named_after_tables(table, source, folder), source)
    paths = {
        "task": run.task.anchored(folder),
        "rule": run.rule.model_copy(update={"name": anchored(run.rule.name, folder)}),
        "byzantine": [
            group.model_copy(update={"attack": anchored(group.attack, folder)}) for group in run.byzantine
        ],
    }
    return run.model_copy(update=paths)


def _named_after_tables(table: dict[str, Any], source: str, folder: Path) -> dict[str, Any]:
    """Where the file names no agents, there is one for each table that `task.data` matches."""
    parts = {key: value for key, value in table.items() if fold_key(key) in ("network", "task")}
    run = validate(RunFile, parts, source)
    network, sites = run.network, run.task.anchored(folder).sites()
    sized = network.agents or network.addresses or network.edges
    if network.names or not sites or (sized and network.size != len(sites)):
        return table
    if len(sites) < 2:
        raise InputError(
            f"{source}: task.data: only {sites[0]!r} has a table; give each site one, or name that file "
            f"without {AGENT} to split it"
        )
    numbered = sites == [str(index) for index in range(len(sites))]
    change = ("agents", len(sites)) if numbered else ("names", sites)
    named: dict[str, Any] = with_value(table, ["network", change[0]], change[1])
    return named

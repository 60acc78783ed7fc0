"""The figures of docs/results/robustness.md.

    python benchmarks/robustness.py --mnist data/mnist --fashion-mnist data/fashion-mnist

Run again with the same --out, it does only the runs that are missing.
"""

import argparse
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

# The cores go to the workers, and numpy reads this only as it is imported.
os.environ["OMP_NUM_THREADS"] = "1"

from gtpd_lab.experiments import estimate, usable_cores, worker_pool
from gtpd_lab.search import Candidate, Effort, Measure, in_percent, measuring, search
from gtpd_orchestrator.runfile import RunFile, parse_run

# Searches run on seed 0. The rule was tuned on seeds from 100 up.
SEEDS = range(1, 6)
OURS, CONSENSUS = "gt-pd-a", "gt-pd-c"
STRONG = ("centre", "fixed", "insider", "mole")
GENERAL = (*STRONG, "sign-flip", "alie", "ipm", "hug", "sparse", "one-channel", "label-flip")
EVASIVE = ("sidestep", "scatter", "scatter-fixed")
SHORT = (*STRONG, "scatter-fixed")
ON_COMPLETE_GRAPHS = ("centre", "insider", "mole", "ipm", "alie", "label-flip", "scatter", "scatter-fixed")
PLAIN, SKEWED, BY_LABEL = "task.loss=plain", "task.concentration=0.1", "task.split=by-label"
SETTINGS = {"plain loss": (PLAIN,), "defaults": (), "c = 0.1": (SKEWED,)}
TEN = ("network.agents=10", "network.degree=9")
RARE = {
    "one class each, 10 agents, complete": (*TEN, BY_LABEL),
    "one class each, 10 agents, degree 3": (*TEN, BY_LABEL, "network.degree=3"),
    "one class each, 10 agents, ring": (*TEN, BY_LABEL, "network.topology=ring"),
    "one class each, 20 agents, degree 8": (BY_LABEL,),
    "five classes each, 2 agents": ("network.agents=2", "network.degree=1", BY_LABEL),
    "c = 0.01, 10 agents, complete": (*TEN, "task.concentration=0.01"),
    "c = 0.1, 10 agents, degree 3": (*TEN, SKEWED, "network.degree=3"),
    "one class each, 10 agents, complete, plain loss": (*TEN, BY_LABEL, PLAIN),
    "one class each, 10 agents, complete, digits": (*TEN, BY_LABEL, "task.data=digits"),
}


class Bench:
    def __init__(self, folders: dict[str, Path], measure: Measure) -> None:
        self._folders, self._measure = folders, measure

    def reference(self, rule: str, *changes: str, data: str = "mnist") -> RunFile:
        told = {} if rule in (OURS, CONSENSUS, "gt-pd-l", "gossip") else {"faulty": "oracle"}
        table = {
            "network": {"agents": 20, "degree": 8},
            "task": {"data": data, "data_dir": self._folders[data]},
            "rule": {"name": rule, "step_size": 0.5, **told},
            "byzantine": [{"count": 4}],
        }
        return parse_run(table, changes, source="the reference setting", folder=Path())

    def accuracies(self, run: RunFile, attack: str = "none", seeds: Sequence[int] = SEEDS) -> list[float]:
        return self._measure([Candidate(attack).against(run, seed) for seed in seeds])

    def worst(self, run: RunFile, attacks: Sequence[str], searched: int = 1, finalists: int = 1) -> str:
        candidate, figure = search(run, attacks, Effort(searched, finalists, len(SEEDS)), self._measure).worst
        return f"{in_percent(figure)} ({candidate})"

    def mnist(self) -> Iterator[str]:
        for name, changes in SETTINGS.items():
            ours = self.reference(OURS, *changes)
            yield f"{name}, {OURS}, no attack: {in_percent(estimate(self.accuracies(ours)))}"
            yield f"{name}, {OURS}, general: {self.worst(ours, GENERAL)}"
            yield f"{name}, {OURS}, evasive: {self.worst(ours, EVASIVE, finalists=1 + (SKEWED in changes))}"
            yield f"{name}, trimmed-mean: {self.worst(self.reference('trimmed-mean', *changes), SHORT)}"

    def complete(self) -> Iterator[str]:
        """Our two rules where either could run."""
        for liars, agents in ((1, 4), (2, 10), (4, 10)):
            graph = f"network.agents={agents}", f"network.degree={agents - 1}", f"byzantine.count={liars}"
            for loss in ("balanced", "plain"):
                ours, other = (self.reference(r, *graph, f"task.loss={loss}") for r in (CONSENSUS, OURS))
                worst = (self.worst(run, ON_COMPLETE_GRAPHS, searched=2) for run in (ours, other))
                clean = in_percent(estimate(self.accuracies(ours)))
                yield " | ".join([f"{liars} of {agents}", loss, clean, *worst])
        for name, changes in RARE.items():
            if "complete" in name:
                yield self._without_attackers(name, CONSENSUS, changes)

    def ios(self) -> Iterator[str]:
        """The strongest baseline on Fashion-MNIST."""
        for name, changes in SETTINGS.items():
            yield f"{name}, ios: {self.worst(self.reference('ios', *changes), SHORT)}"
        run = self.reference("ios", PLAIN, data="fashion-mnist")
        yield f"Fashion-MNIST, plain loss, ios: {self.worst(run, SHORT, searched=0)}"

    def rare(self) -> Iterator[str]:
        for name, changes in RARE.items():
            yield self._without_attackers(name, OURS, changes)

    def _without_attackers(self, name: str, rule: str, changes: Sequence[str]) -> str:
        ours, gossip = (
            self.accuracies(self.reference(each, "byzantine.count=0", *changes)) for each in (rule, "gossip")
        )
        lead = estimate(one - other for one, other in zip(ours, gossip, strict=True))
        return f"{name}: {100 * estimate(ours).mean:.1f}, which leads gossip by {in_percent(lead)}"

    def fashion(self) -> Iterator[str]:
        for loss, rules in {"plain": (), "balanced": ("ios", "clipped-gossip")}.items():
            for rule in (OURS, "trimmed-mean", *rules):
                run = self.reference(rule, f"task.loss={loss}", data="fashion-mnist")
                yield f"Fashion-MNIST, {loss} loss, {rule}: {self.worst(run, SHORT, searched=0)}"

    def steps(self) -> Iterator[str]:
        for rule in (OURS, "trimmed-mean"):
            run = self.reference(rule, PLAIN, "rule.step_size=0.1")
            yield f"plain loss, step 0.1, {rule}: {self.worst(run, SHORT, searched=0)}"

    def mlp(self) -> Iterator[str]:
        """A round costs ten times the softmax's, so these runs are few and short."""
        for loss in ("plain", "balanced"):
            for rule in (OURS, "trimmed-mean"):
                run = self.reference(rule, f"task.loss={loss}", "task.model=mlp", "rounds=300")
                candidates = [Candidate(attack) for attack in ("centre", "scatter-fixed")]
                figures = self._measure([candidate.against(run, SEEDS[0]) for candidate in candidates])
                listed = ", ".join(
                    f"{100 * x:.1f} ({candidate})" for x, candidate in zip(figures, candidates, strict=True)
                )
                yield f"MLP, {loss} loss, {rule}: {listed}"


def main() -> None:
    parts = ("complete", "mnist", "ios", "rare", "mlp", "fashion", "steps")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--mnist", type=Path, default=Path("data/mnist"))
    parser.add_argument("--fashion-mnist", type=Path, default=Path("data/fashion-mnist"))
    parser.add_argument("--out", type=Path, default=Path("out/robustness"))
    parser.add_argument("--part", choices=parts, action="append", help="repeatable; all by default")
    parser.add_argument("--workers", type=int, default=usable_cores())
    options = parser.parse_args()
    folders = {"mnist": options.mnist, "fashion-mnist": options.fashion_mnist}
    with worker_pool(options.workers) as pool:
        bench = Bench(folders, measuring(pool, options.out, lambda run, accuracy: None))
        for part in options.part or parts:
            for line in getattr(bench, part)():
                print(line, flush=True)


if __name__ == "__main__":
    main()

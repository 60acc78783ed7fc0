"""Where everything is in a state folder."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class StateFolder:
    path: Path

    @property
    def identity(self) -> Path:
        """The only part that is secret."""
        return self.path / "identity"

    @property
    def plan(self) -> Path:
        return self.path / "plan.json"

    @property
    def layout(self) -> Path:
        return self.path / "layout.json"

    @property
    def inputs(self) -> Path:
        return self.path / "inputs.json"

    @property
    def status(self) -> Path:
        return self.path / "status.json"

    @property
    def history(self) -> Path:
        return self.path / "history.jsonl"

    @property
    def log(self) -> Path:
        return self.path / "agent.log"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def proofs(self) -> Path:
        return self.path / "proofs"

    @property
    def own_model(self) -> Path:
        return self.path / "own-model"

    @property
    def model(self) -> Path:
        return self.path / "model"

    def earlier_model(self, rounds: int) -> Path:
        return self.path / f"model-{rounds}"

    def endorsement(self, rounds: int) -> Path:
        """Our promise to sign no other model for a run of this length."""
        return self.path / f"endorsement-{rounds}.json"

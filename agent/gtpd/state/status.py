"""An agent's latest view of itself and its neighbours: the source of `gtpd status` and of the metrics.

Plain dataclasses, because `gtpd status` should answer at once.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import median_high
from typing import Literal

from gtpd.files import is_owned, write_atomically
from gtpd.state.folder import StateFolder

Phase = Literal["starting", "training", "paused", "agreeing", "finished", "stopped", "failed", "killed"]
LIVE_PHASES = ("starting", "training", "paused", "agreeing")
# A neighbour that is kept less often than this is called distrusted.
DISTRUST_BELOW = 0.5
# An agent that is given less than this share of the median agent's weight is called discounted.
DISCOUNT_BELOW = 0.5


def discounted(weights: Mapping[int, float]) -> list[int]:
    usual = median_high(weights.values()) if weights else 0.0
    return sorted(agent for agent, weight in weights.items() if weight < DISCOUNT_BELOW * usual)


@dataclass
class NeighbourStatus:
    index: int
    name: str
    connected: bool = False
    denied: bool = False
    differs: str = ""  # how its set-up departs from ours, if that keeps it out
    round: int = 0  # the highest that it has claimed
    # Running means over about ten rounds; None until it is heard.
    trust: float | None = None
    weight: float | None = None
    # Under gt-pd-c: the same mean of `share`, in which a round that it missed counts as 0.
    mean_share: float | None = None
    discounted: bool = False
    # From the last round in which it was heard, for each channel.
    scores: list[float | None] = field(default_factory=list)
    clip: list[float | None] = field(default_factory=list)
    # Under gt-pd-c: its agreed share of the last round's step, whether it began that round with our model,
    # and whether it is out for signing two updates.
    share: float | None = None
    same_model: bool | None = None
    out: bool = False
    # Counts since this process started.
    streams: int = 0
    kept: int = 0
    dropped: int = 0
    missing: int = 0
    rejected: dict[str, int] = field(default_factory=dict)
    bytes_sent: int = 0
    bytes_received: int = 0

    @property
    def distrusted(self) -> bool:
        return self.trust is not None and self.trust < DISTRUST_BELOW

    @property
    def standing(self) -> str:
        """The gravest word that fits, or none."""
        words = {"out": self.out, "distrusted": self.distrusted, "discounted": self.discounted}
        return next(filter(words.get, words), "")


@dataclass
class Status:
    index: int
    name: str
    rule: str
    rounds: int
    channels: list[str]
    neighbours: list[NeighbourStatus]
    phase: Phase = "starting"
    reason: str = ""  # why it is paused or has failed
    round: int = 0  # the last one finished
    skipped: int = 0
    loss: float | None = None
    metrics: dict[str, float | None] = field(default_factory=dict)
    # The latest record's round, and a few random projections of the model then.
    evaluated_round: int | None = None
    projections: list[float] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)  # spent on each activity
    refused: dict[str, int] = field(default_factory=dict)  # connections, by reason
    # Under gt-pd-c: how many members, this one too, began the last round with our model; and at the end, the
    # model's digest and how many have signed it.
    in_step: int | None = None
    model_digest: str = ""
    signatures: int | None = None
    # Under gt-pd-c: what the members' votes make of this agent's own updates, as for a neighbour.
    mean_share: float | None = None
    discounted: bool = False
    address: str = ""
    metrics_address: str = ""
    certificate_expiry: float = 0.0
    updated: float = 0.0


def finite(value: float) -> float | None:
    """JSON has no NaN and no infinity."""
    return value if math.isfinite(value) else None


def encode_status(status: Status) -> str:
    return json.dumps(status, default=vars)


def write_status(folder: StateFolder, encoded: str, *, durable: bool = False) -> None:
    write_atomically(folder.status, encoded, durable=durable)


def read_status(folder: StateFolder) -> Status | None:
    """As last written, or None if there is none: a power cut may leave an empty file."""
    try:
        table = json.loads(folder.status.read_bytes())
        return Status(**table | {"neighbours": [NeighbourStatus(**row) for row in table["neighbours"]]})
    except OSError, ValueError, TypeError, KeyError:
        return None


def current_status(folder: StateFolder) -> Status | None:
    """For processes other than the agent: also notices one that died without a word."""
    alive = is_owned(folder.path)
    status = read_status(folder)
    if status and status.phase in LIVE_PHASES and not alive:
        status.phase = "killed"
    return status

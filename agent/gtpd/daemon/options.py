"""What an agent is told on its own command line, as opposed to by the plan."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from gtpd.addresses import Address
from gtpd.errors import InputError
from gtpd.tasks.settings import Sources


@dataclass(frozen=True)
class AgentOptions:
    state: Path
    invite: Path | None = None
    listen: str | None = None
    no_listen: bool = False
    peers: Mapping[int, str] = field(default_factory=dict)
    rounds: int | None = None
    data: Path | None = None
    task: str | None = None
    device: str = "cpu"
    rule: Path | None = None
    metrics: str = "127.0.0.1:0"
    health: str | None = None
    deny_file: Path | None = None
    stay: bool = False
    # Logs to the state folder alone.
    quiet: bool = False

    def __post_init__(self) -> None:
        if self.listen and self.no_listen:
            raise InputError("--listen and --no-listen contradict each other; give one")

    @property
    def sources(self) -> Sources:
        return Sources(self.data, self.task, self.device)


def parse_peers(texts: Iterable[str]) -> dict[int, str]:
    peers = {}
    for text in texts:
        index, _, address = text.partition("=")
        try:
            peers[int(index)] = TypeAdapter(Address).validate_python(address)
        except ValueError:
            raise InputError(f"--peer {text}: write N=host:port, as in 2=127.0.0.1:7002") from None
    return peers

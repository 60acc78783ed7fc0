"""The deny file: neighbours that the operator has cut off, one name or index a line."""

import asyncio
import logging
from collections.abc import Callable, Sequence, Set
from pathlib import Path

from gtpd.config import read_text
from gtpd.errors import InputError
from gtpd.plan import Neighbour

log = logging.getLogger(__name__)
POLL_SECONDS = 0.5


def parse_denials(text: str, neighbours: Sequence[Neighbour]) -> tuple[set[int], list[str]]:
    """The neighbours named, and the lines that name none. A name wins over an index spelt alike."""
    known = {spelt: n.index for n in neighbours for spelt in (str(n.index), f"agent-{n.index}")}
    known |= {n.name.strip().casefold(): n.index for n in neighbours} | {n.name: n.index for n in neighbours}
    denied, unknown = set(), []
    for line in map(str.strip, text.splitlines()):
        entry = line.partition("#")[0].strip(" \t\"',;")
        found = [known[spelt] for spelt in (line, entry, entry.casefold()) if spelt in known]
        if found:
            denied.add(found[0])
        elif entry:
            unknown.append(entry)
    return denied, unknown


class DenyFile:
    def __init__(self, path: Path, neighbours: Sequence[Neighbour], deny: Callable[[Set[int]], None]) -> None:
        """Applies the file at once, so that a denied neighbour is never heard."""
        self._path = path
        self._neighbours = neighbours
        self._deny = deny
        self._text: str | None = None
        self._apply()

    async def watch(self) -> None:
        complaint = ""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            try:
                self._apply()
                complaint = ""
            except InputError as error:
                if complaint != str(error):
                    log.warning("deny file not read; the last one still holds", extra={"cause": str(error)})
                complaint = str(error)

    def _apply(self) -> None:
        text = read_text(self._path) if self._path.exists() else ""
        if text == self._text:
            return
        self._text = text
        denied, unknown = parse_denials(text, self._neighbours)
        self._deny(denied)
        log.info("deny file read", extra={"path": str(self._path), "denied": sorted(denied)})
        if unknown:
            log.warning("deny file names agents that are not neighbours", extra={"lines": unknown[:10]})

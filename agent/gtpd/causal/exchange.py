"""A merge with no server: enrolled agents swap deltas, each merges alone, and they compare results.

It is not consensus. A liar may tell each agent something else; every honest result keeps the merge's
guarantees, but they need not be equal.
"""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from gtpd.causal.ballots import Received
from gtpd.causal.documents import DELTA, Agreement, Merged, Model, parse
from gtpd.causal.merging import agree_terms, merge
from gtpd.causal.models import model_hash
from gtpd.causal.transport import OTHER_TERMS, CausalTransport
from gtpd.errors import InputError
from gtpd.state.identity import Identity
from gtpd.v1.causal_pb2 import STAGE_DELTA, STAGE_RESULT


@dataclass(frozen=True)
class Motion:
    """What one agent brings to an exchange."""

    base: Model
    delta: bytes
    faulty: int
    threshold: float

    @property
    def terms(self) -> str:
        return f"{model_hash(self.base)} {self.faulty} {float(self.threshold)!r}"

    def check(self, source: str) -> None:
        """Our own delta is not left to abstain: whoever can correct it is here."""
        try:
            named = parse(DELTA, self.delta).get("base")
        except ValueError as error:
            raise InputError(f"{source}: {error}") from None
        if named not in (None, model_hash(self.base)):
            raise InputError(
                f"{source}: base: is not the hash of --base; give the model that it was made for"
            )


async def exchange(identity: Identity, motion: Motion, wait: float) -> Merged:
    """Waits `wait` seconds for the deltas, and as long again for the others' results."""
    plan = identity.plan
    if len(plan.neighbours) != plan.agents - 1:
        raise InputError(
            f"{plan.name} is joined to {len(plan.neighbours)} of the {plan.agents - 1} other agents, and an "
            'exchange needs all; enrol in a run with topology = "complete"'
        )
    agree_terms(plan.agents, motion.faulty, motion.threshold)
    names = {neighbour.index: neighbour.name for neighbour in plan.neighbours}
    swaps = CausalTransport(identity.credentials, {n.index: n.address for n in plan.neighbours}, motion.terms)
    async with swaps.open(identity.listen):
        began = time.monotonic()
        deltas = await swaps.swap(STAGE_DELTA, motion.delta, names, wait)
        unused = wait - (time.monotonic() - began)
        received = [Received(motion.delta, plan.name, plan.name)]
        received += [Received(body, names[n], names[n]) for n, bodies in deltas.items() for body in bodies]
        terms = partial(merge, nodes=plan.agents, faulty=motion.faulty, threshold=motion.threshold)
        merged = await asyncio.to_thread(terms, motion.base, received)
        # A liar may keep another agent waiting until its deadline, though it answered us at once.
        results = await swaps.swap(STAGE_RESULT, merged["hash"].encode(), deltas, wait + max(0, unused))

    for index in sorted(names.keys() - deltas.keys()):
        reason = OTHER_TERMS if index in swaps.strays else f"sent nothing within {wait:g} s"
        merged["abstentions"].append({"source": names[index], "node": names[index], "reason": reason})
    merged["agreement"] = _agreement(merged["hash"].encode(), results, names)
    merged["warnings"] += _warnings(merged["agreement"], motion.faulty)
    return merged


def _agreement(ours: bytes, results: Mapping[int, list[bytes]], names: Mapping[int, str]) -> Agreement:
    return Agreement(
        same=sorted(names[n] for n, hashes in results.items() if hashes == [ours]),
        different=sorted(names[n] for n, hashes in results.items() if hashes != [ours]),
        unknown=sorted(name for n, name in names.items() if n not in results),
    )


def _warnings(agreement: Agreement, faulty: int) -> list[str]:
    warnings = []
    if different := agreement["different"]:
        certainty = "at least one of them is honest" if len(different) > faulty else "they may be lying"
        warnings.append(
            f"results differ: {', '.join(different)} reported another model ({certainty}); "
            "settle on one model before the next exchange"
        )
    if agreement["unknown"]:
        warnings.append(f"no result came from {', '.join(agreement['unknown'])}, so theirs may differ")
    return warnings

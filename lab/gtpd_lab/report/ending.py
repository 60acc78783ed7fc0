"""What a run ended with, in sentences: one model or several, who signed it, and who was caught."""

from gtpd.rounds.quorums import Quorums
from gtpd_lab.outcome import Outcome
from gtpd_lab.report.formats import counted, listed


def model_sentences(outcome: Outcome) -> list[str]:
    """The first says how many models there are."""
    holders, whom = outcome.holders, "honest agent" if outcome.staged else "reporting site"
    ended = sum(map(len, holders.values()))
    if digest := outcome.model_digest:
        everyone = f"All {ended} {whom}s end" if ended > 1 else f"The one {whom} that finished ends"
        return [f"{everyone} with one model.", f"Its digest is {digest}.", *_signatures(outcome)]
    if not ended:
        return [f"No {whom} finished, so there is no model."]
    if not outcome.federation.run.rule.is_consensus:
        return [f"Each {whom} ends with a model of its own, which nobody signs."]
    if holders.keys() == {None}:
        return [f"The {whom}s did not agree on one model. Each keeps its own, which nobody has signed."]
    groups = (
        f"{_names(outcome, agents)}: {digest or 'no agreed model'}." for digest, agents in holders.items()
    )
    return [f"The {whom}s do not all hold one model.", *groups, *_signatures(outcome)]


def _signatures(outcome: Outcome) -> list[str]:
    certificate, members = outcome.certificate, len(outcome.federation.graph)
    if certificate is None:
        if not outcome.staged:
            return ["No signed model was handed in, so that is the sites' own word."]
        return ["Nobody has signed it: only real agents under gt-pd-c do."]
    signers, quorums = outcome.signers, Quorums(members)
    others = [agent for agent in range(members) if agent not in signers]
    who = f"{len(signers)} of the {members} members" if others else f"All {members} members"
    what = "it" if outcome.model_digest else certificate.model_digest
    found = [
        f"{who} signed {what}{f' (all but {_names(outcome, others)})' if others else ''}. "
        f"The signatures withstand {counted(quorums.withstood(len(signers)), 'liar')}."
    ]
    if len(signers) < quorums.certified:
        found.append(f"It is not certified: that takes {quorums.certified} signatures.")
    if not outcome.staged:
        found.append("To check that the authority is the run's own, use gtpd verify with --invite.")
    return found


def proof_sentences(outcome: Outcome) -> list[str]:
    found = []
    for culprit, witnesses in outcome.witnesses.items():
        name, holders = outcome.federation.run.network.name(culprit), _names(outcome, witnesses)
        if not outcome.staged:
            found.append(
                f"{name} signed two updates for one round, according to {holders}; "
                f"ask for proofs/agent-{culprit}.json"
            )
        else:
            found.append(f"{name} signed two updates for one round, and is out; {holders} saw the proof")
    return found


def _names(outcome: Outcome, agents: list[int]) -> str:
    return listed([outcome.federation.run.network.name(agent) for agent in agents])

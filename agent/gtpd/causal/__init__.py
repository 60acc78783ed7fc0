"""Merging causal models from nodes that may lie. docs/causal.md describes the files and the guarantees."""

from gtpd.causal.ballots import Received
from gtpd.causal.documents import Decision, Delta, Merged, Model
from gtpd.causal.merging import merge
from gtpd.causal.models import from_networkx, model_hash, propose, read_model, to_networkx

__all__ = [
    "Decision",
    "Delta",
    "Merged",
    "Model",
    "Received",
    "from_networkx",
    "merge",
    "model_hash",
    "propose",
    "read_model",
    "to_networkx",
]

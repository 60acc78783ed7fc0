"""Proofs that a member signed two updates for one round. Anyone with the run's authority can check one."""

from pathlib import Path

from google.protobuf import json_format

from gtpd.errors import InputError
from gtpd.files import write_atomically
from gtpd.state.folder import StateFolder
from gtpd.v1.consensus_pb2 import Proof


def save_proof(folder: StateFolder, culprit: int, proof: Proof) -> Path:
    path = folder.proofs / f"agent-{culprit}.json"
    write_atomically(path, json_format.MessageToJson(proof) + "\n")
    return path


def load_proofs(folder: StateFolder) -> list[Proof]:
    proofs = []
    for path in sorted(folder.proofs.glob("agent-*.json")):
        try:
            proofs.append(json_format.Parse(path.read_text(), Proof()))
        except OSError, ValueError, json_format.ParseError:
            raise InputError(f"{path} is damaged; delete it, and the neighbours will send it again") from None
    return proofs

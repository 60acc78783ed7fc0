"""Digests of named tensors of any type, alike from a state_dict and, without torch, from a saved file."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import safetensors

from gtpd.signing import statement

if TYPE_CHECKING:
    from torch import Tensor

READ_BYTES = 1 << 20


def tensor_digests(weights: Mapping[str, Tensor]) -> dict[str, bytes]:
    from safetensors.torch import save

    digests = {}
    for name, tensor in weights.items():
        # By way of the format itself, which has its own names for types.
        content = save({name: tensor.contiguous()})
        [(_, saved)] = safetensors.deserialize(content)  # type: ignore[no-untyped-call]
        digests[name] = _tensor_digest(saved, hashlib.sha256(saved["data"]).digest())
    return digests


def saved_digests(path: Path) -> dict[str, bytes]:
    """Raises ValueError, OSError or SafetensorError unless the file holds tensors and nothing else."""
    # The library checks the header, and that the tensors fill the file without overlap.
    with safetensors.safe_open(path, framework="numpy") as checked:
        if checked.metadata():
            raise ValueError("it has metadata, which nobody signed")
    digests = {}
    with path.open("rb") as file:
        header = parse_json(file.read(int.from_bytes(file.read(8), "little")))
        header.pop("__metadata__", None)
        origin = file.tell()
        for name, entry in header.items():
            if not isinstance(entry, dict):
                raise ValueError("its header is not in the usual form")
            begin, end = entry["data_offsets"]
            file.seek(origin + begin)
            values = hashlib.sha256()
            for at in range(begin, end, READ_BYTES):
                values.update(file.read(min(READ_BYTES, end - at)))
            digests[name] = _tensor_digest(entry, values.digest())
    return digests


def joint_digest(digests: Mapping[str, bytes], names: Iterable[str]) -> bytes:
    fields = (field for name in sorted(names) for field in (name.encode(), digests[name]))
    return hashlib.sha256(statement("tensors", *fields)).digest()


def parse_json(text: bytes) -> Any:
    """It refuses a repeated key, of which another reader might take the value that we did not check."""

    def table(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(unique := dict(pairs)) < len(pairs):
            raise ValueError("a key is given twice")
        return unique

    return json.loads(text, object_pairs_hook=table)


def _tensor_digest(entry: Mapping[str, Any], values: bytes) -> bytes:
    return hashlib.sha256(statement("tensor", entry["dtype"].encode(), *entry["shape"], values)).digest()

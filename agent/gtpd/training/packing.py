"""An optimiser's nested state as named tensors, which is all that a checkpoint holds. Nothing is pickled."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

# The name of the tensor that holds the structure and the plain values, as JSON.
OUTLINE = "outline"
CONTAINERS: dict[str, Any] = {"counter": Counter, "dict": dict, "tuple": tuple, "list": list}


def pack(value: object, prefix: str) -> dict[str, Tensor]:
    """Tensors are not copied. An entry that is code, such as a function, is left out of its dictionary."""
    tensors: dict[str, Tensor] = {}
    storages: set[int] = set()

    def outline(part: Any) -> Any:
        if isinstance(part, Tensor):
            # safetensors refuses tensors that share memory.
            name, storage = (
                str(len(tensors)),
                (dense := part.detach().to_dense()).untyped_storage().data_ptr(),
            )
            tensors[prefix + name] = dense.clone() if storage in storages else dense
            storages.add(storage)
            return {"tensor": name}
        for kind, container in CONTAINERS.items():
            if isinstance(part, container):
                items = (
                    [item for item in part.items() if _is_data(item[1])] if isinstance(part, dict) else part
                )
                return {kind: [outline(item) for item in items]}
        return part.tolist() if isinstance(part, np.generic) else part if _is_data(part) else None

    text = bytearray(json.dumps(outline(value)).encode())
    return tensors | {prefix + OUTLINE: torch.frombuffer(text, dtype=torch.uint8)}


def unpack(tensors: Mapping[str, Tensor], prefix: str) -> Any:
    """What was packed under `prefix`, or None."""

    def filled(part: dict[str, Any]) -> Any:
        ((kind, content),) = part.items()
        if kind == "tensor":
            return tensors[prefix + content]
        return CONTAINERS[kind](dict(content) if issubclass(CONTAINERS[kind], dict) else content)

    if prefix + OUTLINE not in tensors:
        return None
    return json.loads(tensors[prefix + OUTLINE].numpy().tobytes(), object_hook=filled)


def _is_data(value: object) -> bool:
    return value is None or isinstance(value, Tensor | np.generic | int | float | str | dict | tuple | list)

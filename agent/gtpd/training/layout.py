"""What agents must have in common before they average, told tensor by tensor."""

import hashlib
from collections.abc import Container
from typing import Self

from pydantic import BaseModel
from torch import Tensor, nn

from gtpd.state.checkpoints import raw_bytes

DIGEST_DIGITS = 16


class ModelLayout(BaseModel):
    """A digest for each tensor, end to end. So a difference is named in our own words, never a peer's."""

    # All in hex.
    data: str
    shapes: str
    values: str

    @classmethod
    def of(cls, model: nn.Module, data: bytes) -> Self:
        """Buffers are each agent's own, so their values may differ."""
        values = (raw_bytes(parameter) for parameter in model.parameters())
        shapes = (line.encode() for line in describe_tensors(model))
        return cls(
            data=data.hex(), shapes="".join(map(_digest, shapes)), values="".join(map(_digest, values))
        )

    def frozen_values(self, model: nn.Module) -> str:
        starts = (DIGEST_DIGITS * n for n, each in enumerate(model.parameters()) if not each.requires_grad)
        return "".join(self.values[at : at + DIGEST_DIGITS] for at in starts)

    def difference(self, other: ModelLayout, tensors: list[str], close: Container[int] = ()) -> str:
        """The first way in which `other` departs from this, and the fix; empty if there is none. The values
        of the parameters at the positions in `close` may differ."""
        if self.data != other.data:
            return "the kind of data or its columns differ; use the same task and schema"
        if (position := _first_change(self.shapes, other.shapes)) is not None:
            if position >= len(tensors):
                return f"there are further tensors after {tensors[-1]}; build the same model"
            return f"{tensors[position]} is missing, or has another shape or type; build the same model"
        if (position := _first_change(self.values, other.values, close)) is not None:
            return (
                f"{tensors[min(position, len(tensors) - 1)]} starts from other values; build the model "
                "before drawing or seeding anything at random, with the same torch and pretrained weights"
            )
        return ""


def describe_tensors(model: nn.Module) -> list[str]:
    kinds = [
        *(
            ("parameter" if p.requires_grad else "frozen parameter", n, p)
            for n, p in model.named_parameters()
        ),
        *(("buffer", name, buffer) for name, buffer in saved_buffers(model).items()),
    ]
    return [
        f"{kind} {name} ({str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)})"
        for kind, name, tensor in kinds
    ]


def trainable_size(model: nn.Module) -> int:
    """The length of one channel of a frame."""
    return sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)


def saved_buffers(model: nn.Module) -> dict[str, Tensor]:
    saved = model.state_dict()
    return {name: buffer for name, buffer in model.named_buffers() if name in saved}


def _digest(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()[:DIGEST_DIGITS]


def _first_change(ours: str, theirs: str, excused: Container[int] = ()) -> int | None:
    if ours == theirs:
        return None
    for position, at in enumerate(range(0, max(len(ours), len(theirs)), DIGEST_DIGITS)):
        if ours[at : at + DIGEST_DIGITS] != theirs[at : at + DIGEST_DIGITS] and position not in excused:
            return position
    return None

"""The trained model that a site takes home."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel

from gtpd.config import save_document
from gtpd.files import writing
from gtpd.schema import Columns

if TYPE_CHECKING:
    from torch import Tensor

WEIGHTS, CARD, CERTIFICATE = "model.safetensors", "model.json", "certificate.json"


class ModelCard(BaseModel):
    """What it takes to rebuild the model around its weights, and to prepare its input."""

    format: Literal[1] = 1
    data: str
    model: str
    # Empty for a factory's model, which only its own code can rebuild.
    input_shape: tuple[int, ...] = ()
    input_divisor: int = 1
    classes: list[str] = []
    # For a table.
    label: str | None = None
    columns: Columns = {}
    rule: str
    rounds: int


def save_model(folder: Path, weights: dict[str, Tensor], card: ModelCard) -> None:
    # Here, so that reading a card needs no torch.
    from gtpd.state.checkpoints import save_tensors

    # Any certificate there is an earlier model's.
    with writing(folder / CERTIFICATE):
        (folder / CERTIFICATE).unlink(missing_ok=True)
    save_tensors(folder / WEIGHTS, weights)
    save_document(folder / CARD, card)

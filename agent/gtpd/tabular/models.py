"""The built-in models, on a table's inputs."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from gtpd.schema import Schema
from gtpd.tabular.encoding import Features
from gtpd.tasks.models import make_model
from gtpd.tasks.splits import Rows

# Inputs spread out at a time.
BATCH_INPUTS = 1 << 20


def table_model(name: str, schema: Schema) -> nn.Sequential:
    """A row is to them an image that is one pixel high."""
    return make_model(name, 1, schema.inputs, schema.outputs)


def answer(model: nn.Module, features: Features, rows: Rows) -> Iterator[Tensor]:
    """The model's outputs for these rows, a batch at a time."""
    device, size = next(model.parameters()).device, min(10_000, BATCH_INPUTS // features.width)
    for first in range(0, len(rows), size):
        inputs = torch.from_numpy(features.inputs(rows[first : first + size]))
        yield model(inputs.to(device)).detach().cpu().double()

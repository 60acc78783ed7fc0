"""Two classes either side of a plane, and a model with BatchNorm buffers."""

import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

import gtpd


def examples(seed: int) -> TensorDataset:
    points = torch.randn(256, 4, generator=torch.Generator().manual_seed(seed))
    return TensorDataset(2 * points + 1, (points[:, 0] + points[:, 1] > points[:, 2]).long())


def make(agent: gtpd.AgentInfo) -> gtpd.Task:
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 2))
    points, labels = examples(agent.count).tensors

    def evaluate(model: nn.Module) -> dict[str, float]:
        scores = model(points)
        return {
            "accuracy": (scores.argmax(dim=1) == labels).float().mean().item(),
            "test_loss": cross_entropy(scores, labels).item(),
        }

    return gtpd.Task(
        model=model,
        batches=DataLoader(examples(agent.index), batch_size=32, shuffle=True),
        loss=lambda model, batch: cross_entropy(model(batch[0]), batch[1]),
        evaluate=evaluate,
    )

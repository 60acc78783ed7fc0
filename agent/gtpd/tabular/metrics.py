"""How good a model's answers are on held-out rows. A figure that those rows cannot give is NaN."""

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from gtpd.state.history import RECALL
from gtpd.tabular.sheet import Reals

Labels = NDArray[np.int64]


def auroc(scores: Reals, positive: NDArray[np.bool_]) -> float:
    """The chance that a positive row scores above a negative one; a tie counts as half."""
    negatives, positives = np.sort(scores[~positive]), scores[positive]
    if not len(negatives) or not len(positives):
        return math.nan
    below = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return float(below.sum() / (2 * len(negatives) * len(positives)))


def class_figures(log_chances: Reals, labels: Labels, classes: Sequence[str]) -> dict[str, float]:
    right = log_chances.argmax(axis=1) == labels
    members = [labels == label for label in range(len(classes))]
    areas = [area for area in map(auroc, log_chances.T, members) if not math.isnan(area)]
    return {
        "accuracy": float(right.mean()),
        "auroc": fmean(areas) if areas else math.nan,
        "test_loss": -float(log_chances[np.arange(len(labels)), labels].mean()),
        **{
            RECALL + name: float(right[rows].mean()) if rows.any() else math.nan
            for name, rows in zip(classes, members, strict=True)
        },
    }


def amount_figures(answers: Reals, labels: Reals, scale: float) -> dict[str, float]:
    """Errors are in the label's own unit, of which `scale` make one of the model's."""
    errors, variance = answers - labels, float(labels.var())
    square = float(np.square(errors).mean())
    return {
        "r2": 1 - square / variance if variance else math.nan,
        "rmse": scale * math.sqrt(square),
        "mae": scale * float(np.abs(errors).mean()),
    }

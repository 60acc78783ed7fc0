"""Sweeps written to disk, and made-up trials for the tests that need no simulation."""

import csv
import io

from gtpd_lab.sweep.cells import load_sweep
from gtpd_lab.sweep.findings import HEADINGS, Findings
from gtpd_lab.sweep.trial import Trial


def written(folder, text):
    path = folder / "sweep.toml"
    path.write_text(text, encoding="utf-8")
    return path


def loaded(folder, text, *overrides, seeds=None):
    return load_sweep(written(folder, text), overrides, seeds)


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def made_up(sweep, accuracy=lambda cell, run: 0.5):
    """Findings in which every metric of a run is `accuracy(cell, run)`."""

    def trial(value):
        curves = {"loss": {10: 1.0, 20: value}}
        return Trial(diverged=None, metrics=dict.fromkeys(METRICS, value), curves=curves, warnings=[])

    return Findings.from_trials(
        sweep, [[trial(accuracy(cell, run)) for run in cell.runs] for cell in sweep.cells]
    )


METRICS = [name for name in HEADINGS if name != "accuracy_lead"]

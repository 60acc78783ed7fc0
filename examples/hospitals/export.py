"""Writes five hospitals' exports, and some new patients, into the current folder.

The rows are the Breast Cancer Wisconsin (Diagnostic) data of W. Wolberg, O. Mangasarian and N. Street, which
scikit-learn bundles. The sites, the patient numbers and the deltas are made up.
"""

import csv
import random
from pathlib import Path

from sklearn.datasets import load_breast_cancer

# Each site's separator, decimal mark, way with names, and the lines above its header.
HABITS = {
    "central": (",", ".", str, []),
    "east": (";", ",", str, []),
    "north": (",", ".", str.upper, [["Pathology export"], []]),
    "south": ("\t", ".", str.title, []),
    "west": (",", ".", lambda name: name.replace(" ", "_"), []),
}
NEW_PATIENTS = 119


def export(path, rows, habit, shuffler):
    separator, mark, spell, preamble = habit
    names = shuffler.sample(list(rows[0]), len(rows[0]))
    with path.open("w", newline="") as file:
        writer = csv.writer(file, delimiter=separator)
        writer.writerows([*preamble, map(spell, names)])
        writer.writerows([str(row[name]).replace(".", mark) for name in names] for row in rows)


def main():
    data, shuffler = load_breast_cancer(), random.Random(0)
    rows = [
        {"patient id": f"P{number:04}", "diagnosis": data.target_names[label]}
        | dict(zip(data.feature_names, values.tolist(), strict=True))
        for number, (values, label) in enumerate(zip(data.data, data.target, strict=True))
    ]
    for row in shuffler.sample(rows, 30):
        row["mean texture"] = ""
    shuffler.shuffle(rows)
    Path("sites").mkdir(exist_ok=True)
    for place, (site, habit) in enumerate(HABITS.items()):
        export(Path("sites", f"{site}.csv"), rows[NEW_PATIENTS + place :: len(HABITS)], habit, shuffler)
    export(Path("new-patients.csv"), rows[:NEW_PATIENTS], HABITS["central"], shuffler)


if __name__ == "__main__":
    main()

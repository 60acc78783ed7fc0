"""Small tables, and ways to save them."""

import csv

import numpy as np

from gtpd.schema import Schema
from gtpd.tabular.dataset import load_table
from gtpd.tabular.drafting import Choices, draft_schema

HEADER = ["id", "age", "cost", "ward", "outcome"]
ROWS = [
    [
        f"P{n}",
        str(30 + n * 7 % 11),
        f"{1000 + n * n * 37.25}",
        "Café" if n % 3 else "North",
        "well" if n % 4 else "ill",
    ]
    for n in range(24)
]
CLEAN = "".join(",".join(row) + "\n" for row in [HEADER, *ROWS])


def save(path, rows, **dialect):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def save_text(folder, text):
    """Under a new name each time, since a table is read once."""
    path = folder / f"table-{len(list(folder.iterdir()))}.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def save_columns(path, **columns):
    return save(path, [list(columns), *zip(*columns.values(), strict=True)])


def drafted(*paths, label="outcome", **choices):
    return draft_schema(paths, label, Choices(**choices))


def schema_of(*paths, **options):
    draft = drafted(*paths, **options)
    return Schema(draft.label, draft.columns)


def seen(path, schema):
    """What a model is given: the inputs, with the label last."""
    examples = load_table(path, schema)
    return np.column_stack([examples.features.inputs(np.arange(len(examples.labels))), examples.labels])

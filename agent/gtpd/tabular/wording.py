"""A drafted schema as people read it."""

import tomli_w

from gtpd.schema import Category, Number
from gtpd.tabular.drafting import Draft


def as_toml(draft: Draft) -> str:
    """One line for each column, the label's first."""
    lines = ["[task.columns]"]
    for name in dict.fromkeys([draft.label, *draft.columns]):
        kind = draft.columns[name]
        lines.append(_pair(name, {"type": kind.type} | kind.model_dump(exclude_defaults=True)))
    return "\n".join(lines) + "\n"


def _pair(key: str, value: object) -> str:
    return tomli_w.dumps({key: 0}).removesuffix("0\n") + _inline(value)


def _inline(value: object) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(_pair(*pair) for pair in value.items())} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_inline, value))}]"
    return tomli_w.dumps({"a": value}).removeprefix("a = ").rstrip("\n")


def remarks(draft: Draft) -> list[str]:
    return [f"column {name!r} {remark}" for name, remark in draft.remarks.items()]


def disclosure(draft: Draft) -> str:
    kinds = draft.columns.values()
    numbers = sum(isinstance(kind, Number) for kind in kinds)
    revealed = [
        "every column's name",
        f"the rounded mean and spread of each column of numbers ({numbers}), and whether it has deltas"
        * bool(numbers),
        "each category's values, except those that only one row has"
        * any(isinstance(kind, Category) for kind in kinds),
        "each class and its share of the rows" * (not isinstance(draft.columns[draft.label], Number)),
    ]
    return (
        f"This draft reveals {'; '.join(filter(None, revealed))}. It holds no row, and no value of an "
        "ignored column. The orchestrator and every site will see it, so read it first: you may "
        "round or edit it."
    )

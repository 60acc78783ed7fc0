"""`--set table.key=value`: changes to a run file before it is validated."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gtpd.config import fold_key
from gtpd.errors import InputError
from gtpd.plugins import anchored
from gtpd_orchestrator.task_section import is_path


def apply_override(table: dict[str, Any], override: str) -> dict[str, Any]:
    key, equals, text = override.partition("=")
    if not equals or not key.strip():
        raise InputError(f"--set {override}: write table.key=value, as in rule.step_size=0.5")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text.strip()
    if fold_key(key) == "task.data_dir" or (fold_key(key) == "task.data" and is_path(value)):
        # Typed in a shell, so relative to the shell's folder.
        value = str(Path(str(value)).expanduser().resolve())
    try:
        if fold_key(key) in ("rule.name", "task.factory") or fold_key(key).endswith(".attack"):
            value = anchored(str(value), Path())
        changed: dict[str, Any] = with_value(table, fold_key(key).split("."), value)
    except ValueError as error:
        raise InputError(f"--set {override}: {error}") from None
    return changed


def with_value(node: Any, path: Sequence[str], value: object) -> Any:
    """A copy of `node` with `value` at `path`. In a list of tables, a number picks one and a key sets all."""
    if not path:
        return value
    key, *rest = path
    if isinstance(node, list):
        if not key.isdecimal():
            return [with_value(item, path, value) for item in node or [{}]]
        if int(key) > len(node):
            raise ValueError(f"there is no entry {key}; entries count from 0")
        items = [*node, {}] if int(key) == len(node) else node
        return [with_value(item, rest, value) if n == int(key) else item for n, item in enumerate(items)]
    if not isinstance(node, dict):
        raise ValueError(f"{key} is not inside a table; check the key")
    key = next((spelt for spelt in node if fold_key(spelt) == key), key)
    return node | {key: with_value(node.get(key, [] if key == "byzantine" else {}), rest, value)}

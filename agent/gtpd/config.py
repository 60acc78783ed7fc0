"""Validated documents: TOML that people type, and JSON that gtpd wrote. Each fault gets one message."""

import difflib
import json
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from gtpd.errors import InputError
from gtpd.files import write_atomically
from gtpd.limits import MAX_DOCUMENT_BYTES


class BadKeyError(ValueError):
    """Raised by a validator to blame one key of its table."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(problem)
        self.key = key


def suggest(word: str, known: Collection[str]) -> str:
    """The nearest known word, or else all of them."""
    nearest = difflib.get_close_matches(word, known, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"use one of: {', '.join(known)}"


def choose(value: object, known: Collection[str]) -> str:
    """The known name that `value` spells, whatever its letter case."""
    name = str(value).strip().lower().replace("_", "-")
    if name not in known:
        raise ValueError(f"{value!r} is unknown; {suggest(name, known)}")
    return name


def one_of(known: Collection[str]) -> BeforeValidator:
    return BeforeValidator(lambda value: choose(value, known))


def fold_key(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def fold_keys(table: dict[str, Any]) -> dict[str, Any]:
    folded: dict[str, Any] = {}
    for key, value in table.items():
        if fold_key(key) in folded:
            raise BadKeyError(key, "this key is given twice; remove one")
        folded[fold_key(key)] = value
    return folded


class Section(BaseModel):
    """A TOML table with fixed keys."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, serialize_by_alias=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, table: object) -> object:
        if not isinstance(table, dict):
            return table
        fields = {field.alias or name: field for name, field in cls.model_fields.items()}
        table = fold_keys(table)
        for key, value in table.items():
            if key not in fields:
                homes = [name for name, field in fields.items() if key in _keys_of(field.annotation)]
                fix = f"it belongs under [{homes[0]}]" if homes else suggest(key, fields)
                raise BadKeyError(key, f"unknown key; {fix}")
            # pydantic would read `true` as the number 1.
            if isinstance(value, bool) and fields[key].annotation is not bool:
                raise BadKeyError(key, "cannot be true or false; give it a value")
        return table


def _keys_of(annotation: object) -> Collection[str]:
    return annotation.model_fields if isinstance(annotation, type) and issubclass(annotation, Section) else ()


_FIXES = {
    "missing": "this key is missing",
    "model_type": "should be a table, written [like_this] with its keys below it",
    "list_type": "should be a list: [1, 2] for values, or a [[doubly_bracketed]] heading for tables",
}


def validate[T: BaseModel](model: type[T], table: object, source: str | Path) -> T:
    """`table` as a `model`, or an error that names `source` and the key. Values are never quoted by
    default, as an invitation holds a secret."""
    try:
        return model.model_validate(table)
    except ValidationError as error:
        first = error.errors()[0]
        cause = first.get("ctx", {}).get("error")
        parts = [*first["loc"], *([cause.key] if isinstance(cause, BadKeyError) else [])]
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in parts).lstrip(".")
        problem = str(cause or _FIXES.get(first["type"], first["msg"].removeprefix("Input ")))
        raise InputError(f"{source}: {key}: {problem}" if key else f"{source}: {problem}") from None


def read_text(path: Path) -> str:
    """A small text file that a user typed."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_DOCUMENT_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it with the UTF-8 encoding") from None
    if len(text) > MAX_DOCUMENT_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_DOCUMENT_BYTES >> 20} MiB; check the path")
    return text


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError(
            f'{path}: not valid TOML: {error}; write key = 0.5 or key = "text", with straight quotes'
        ) from None


def save_document(path: Path, document: BaseModel, *, private: bool = False) -> None:
    write_atomically(path, document.model_dump_json(indent=1) + "\n", private=private)


def load_document[T: BaseModel](path: Path, model: type[T]) -> T:
    try:
        table = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; restore it, or check the folder's path") from None
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}); restore it from a backup") from None
    return validate(model, table, f"{path} is damaged, or from a newer gtpd")

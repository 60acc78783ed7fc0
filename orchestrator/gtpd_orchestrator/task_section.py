"""The run file's `[task]`: the keys that plans carry, and the paths that stay on this machine."""

import glob
import re
from pathlib import Path
from typing import Self

from pydantic import model_validator

from gtpd.config import BadKeyError, choose, fold_keys
from gtpd.errors import InputError
from gtpd.plugins import parse_factory
from gtpd.schema import natural_order
from gtpd.tasks.settings import BUILT_IN_DATA, FACTORY, SPLIT_TABLE, TABLE, TaskSettings

AGENT = "{agent}"


def is_path(data: object) -> bool:
    return isinstance(data, str) and any(mark in data for mark in (".", "/", AGENT))


class TaskSection(TaskSettings):
    # A built-in name; a table's path, or TABLE where each site names its own; with a factory, any path.
    data: str = "digits"
    data_dir: Path | None = None
    factory: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _check_data(cls, table: object) -> object:
        if not isinstance(table, dict):
            return table
        table = fold_keys(table)
        if table.get("factory") is not None:
            return {"data": ""} | table
        tabular = table.get("label") is not None or table.get("columns")
        data = table.get("data", TABLE if tabular else "digits")
        if is_path(data) or data == TABLE:
            return table | {"data": data}
        try:
            return table | {"data": choose(data, BUILT_IN_DATA)}
        except ValueError as error:
            raise BadKeyError("data", f"{error} (a table is named by its path, such as sites.csv)") from None

    @model_validator(mode="after")
    def _check_keys_apply(self) -> Self:
        given = self.model_dump(exclude_defaults=True, exclude={"data", "factory"})
        if self.factory is not None:
            for key in given:
                raise BadKeyError(key, "a factory decides this itself; remove the key")
            try:
                parse_factory(self.factory)
            except InputError as error:
                raise BadKeyError("factory", str(error)) from None
        elif not self.is_table:
            for key in sorted(given.keys() & {"label", "columns", "holdout"}):
                raise BadKeyError(key, f"is for tables, not {self.data}; remove it, or name a table in data")
        elif not self.label:
            raise BadKeyError(
                "label", 'this key is missing; name the column to predict, as in label = "outcome"'
            )
        elif self.data_dir:
            raise BadKeyError("data_dir", "is for built-in data; put the table's folder in data")
        return self

    @property
    def is_table(self) -> bool:
        return not self.factory and self.data not in BUILT_IN_DATA

    @property
    def is_split(self) -> bool:
        return not self.factory and self._kind != TABLE

    @property
    def title(self) -> str:
        """What is learnt from. It shows no path, as a report is passed on."""
        if self.factory:
            return "their own task"
        if not self.is_table:
            return self.data
        return Path(self.data).name if self.is_split else "their own tables"

    @property
    def _kind(self) -> str:
        if not self.is_table:
            return self.data
        return TABLE if self.data == TABLE or AGENT in self.data else SPLIT_TABLE

    def shared(self) -> TaskSettings:
        if self.factory:
            return TaskSettings(data=FACTORY)
        return TaskSettings(
            **{key: getattr(self, key) for key in TaskSettings.model_fields} | {"data": self._kind}
        )

    def at_sites(self) -> Self:
        """For agents that others start. The table that one of them names is its own, and is never split."""
        return self.model_copy(update={"data": TABLE}) if self.is_table else self

    def anchored(self, folder: Path) -> Self:
        """With its paths made absolute."""
        data = self.data and str((folder / Path(self.data).expanduser()).resolve())
        if self.factory:
            file, function = parse_factory(self.factory, folder)
            return self.model_copy(update={"factory": f"{file.resolve()}:{function}", "data": data})
        if self.is_table:
            return self if self.data == TABLE else self.model_copy(update={"data": data})
        data_dir = folder / (self.data_dir or Path("data", self.data)).expanduser()
        return self.model_copy(update={"data_dir": data_dir.resolve()})

    def sites(self) -> list[str]:
        """What `{agent}` must stand for to name each table that there is."""
        if not self.is_table or AGENT not in self.data:
            return []
        first, *rest = self.data.split(AGENT)
        pattern = re.compile(re.escape(first) + "([^/]+)" + r"(?:\1)".join(map(re.escape, rest)), re.DOTALL)
        paths = glob.glob("*".join(map(glob.escape, [first, *rest])))  # noqa: PTH207
        return sorted((match[1] for match in map(pattern.fullmatch, paths) if match), key=natural_order)

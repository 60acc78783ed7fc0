"""Writes the generated files, and YAML that quotes any string which could be read as another type."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from gtpd.errors import InputError, RunError
from gtpd.files import write_atomically

HEADER = "# Written by `gtpd deploy`. Change the run file and run that again, rather than edit this.\n"
# Helm and Compose read more than PyYAML does as numbers and truth values: 1e3, 0o7, y.
PLAINLY_TEXT = re.compile(r"(?:[A-Za-z./][\w./]|--)[\w./:=,@ -]*", re.ASCII)


@dataclass(frozen=True)
class Output:
    # By path within the folder. Copies of the user's code, which carry no HEADER, come last.
    files: dict[str, str]
    next_steps: str
    warnings: list[str] = field(default_factory=list)

    def write(self, out: Path) -> None:
        there = [out / name for name in self.files if (out / name).is_file()]
        if there and not there[0].read_bytes().startswith(HEADER.encode()):
            raise InputError(f"{there[0]} was not written by gtpd deploy; move it, or choose another --out")
        for name, text in self.files.items():
            try:
                write_atomically(out / name, text, durable=False)
            except RunError as error:
                raise InputError(f"{str(error).rpartition(';')[0]}; choose another --out") from None
            # Containers read it as another user, whatever our umask. None holds a secret.
            (out / name).chmod(0o644)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, value: str) -> yaml.Node:
        style = "|" if "\n" in value else None if PLAINLY_TEXT.fullmatch(value) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", value, style)

    def items(self, values: list[Any]) -> yaml.Node:
        short = len(str(values)) < 60 or all(isinstance(value, int) for value in values)
        return self.represent_sequence("tag:yaml.org,2002:seq", values, flow_style=short)


_Dumper.add_representer(str, _Dumper.text)
_Dumper.add_representer(list, _Dumper.items)


def to_yaml(document: dict[str, Any]) -> str:
    return HEADER + yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=110)

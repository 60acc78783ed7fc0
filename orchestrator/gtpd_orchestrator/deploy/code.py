"""The user's own Python files, which travel to the containers as text."""

import ast
import re
from dataclasses import dataclass, field
from pathlib import Path

from gtpd.config import read_text
from gtpd.errors import InputError
from gtpd.plugins import is_plugin, parse_factory, parse_plugin

# Where a container finds its files.
FILES = "/etc/gtpd"
# What can be both a module's name and a ConfigMap's key.
MODULE = re.compile(r"\w+", re.ASCII)


@dataclass
class Code:
    # "file.py:name" as the run file beside it says, or a built-in name.
    name: str
    files: dict[str, str] = field(default_factory=dict)
    # Imported from beside it, and left behind.
    packages: list[Path] = field(default_factory=list)

    @property
    def argument(self) -> str:
        return f"{FILES}/{self.name}" if self.files else self.name


def plugin_code(name: str, file: str) -> Code:
    """A rule or an attack, which is one file. It is called `file` in the containers."""
    if not is_plugin(name):
        return Code(name)
    plugin = parse_plugin(name)
    return Code(f"{file}:{plugin.class_name}", {file: read_text(plugin.file)})


def task_code(factory: str) -> Code:
    """A task's file, and those beside it that it imports, however indirectly."""
    path, function = parse_factory(factory)
    file = path.name if MODULE.fullmatch(path.stem) else "gtpd-task.py"
    code, waiting = Code(f"{file}:{function}"), {file: path}
    while waiting:
        file, path = waiting.popitem()
        code.files[file] = read_text(path)
        for module in sorted(_imports(code.files[file], path)):
            sibling, package = path.with_name(f"{module}.py"), path.with_name(module)
            if MODULE.fullmatch(module) and sibling.is_file():
                if sibling.name not in code.files:
                    waiting[sibling.name] = sibling
            elif any(package.glob("*.py")) and package not in code.packages:
                code.packages.append(package)
    return code


def _imports(source: str, path: Path) -> set[str]:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.msg}; correct the file") from None
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module]
    return {name.partition(".")[0] for name in names}

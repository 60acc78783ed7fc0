"""A user's own rule or attack: a class in one Python file, named as "my_file.py:MyClass".

Only a path that the user typed on this machine is ever loaded. What travels in a plan is the class's name and
the file's SHA-256.
"""

import hashlib
import inspect
import math
import sys
import traceback
from collections.abc import Collection, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from gtpd.config import BadKeyError, fold_key, suggest
from gtpd.errors import InputError
from gtpd.limits import MAX_DOCUMENT_BYTES


class Plugin(NamedTuple):
    file: Path
    class_name: str

    def digest(self) -> str:
        return hashlib.sha256(self._read()).hexdigest()

    def load(self, base: type, sha256: str | None = None) -> Any:
        """Runs the file, unless it differs from `sha256`, and returns its subclass of `base`."""
        source = self._read()
        digest = hashlib.sha256(source).hexdigest()
        if sha256 not in (None, digest):
            raise InputError(
                f"{self.file} is not the file that this run was planned with (SHA-256 {digest}, "
                f"not {sha256}); get that file from whoever started the run"
            )
        names = vars(self._run(source, f"gtpd_plugin_{digest}"))
        classes = {
            name: value
            for name, value in names.items()
            if inspect.isclass(value) and issubclass(value, base) and value.__module__ == names["__name__"]
        }
        if self.class_name not in classes:
            fix = suggest(self.class_name, classes) if classes else "write one"
            raise InputError(
                f"{self.file}: has no subclass of {base.__name__} named {self.class_name}; {fix}"
            )
        found: Any = classes[self.class_name]
        if inspect.isabstract(found):
            missing = ", ".join(sorted(found.__abstractmethods__))
            raise InputError(f"{self.file}: {self.class_name} is unfinished; define {missing}")
        return found

    def _read(self) -> bytes:
        try:
            with self.file.open("rb") as file:
                source = file.read(MAX_DOCUMENT_BYTES + 1)
        except OSError as error:
            raise InputError(f"{self.file}: {error.strerror}; check the plug-in's path") from None
        if len(source) > MAX_DOCUMENT_BYTES:
            raise InputError(
                f"{self.file}: larger than the limit of {MAX_DOCUMENT_BYTES >> 20} MiB; shorten it"
            )
        return source

    def _run(self, source: bytes, name: str) -> ModuleType:
        """Runs the very bytes that were hashed: an import would read the file again."""
        if name not in sys.modules:
            try:
                run_as_module(source, self.file, name)
            except Exception as error:
                frames = traceback.extract_tb(error.__traceback__)
                lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(self.file)]
                raise InputError(
                    f"{self.file}{''.join(lines[-1:])}: {type(error).__name__}: {error}; correct the plug-in"
                ) from None
        return sys.modules[name]


def run_as_module(source: bytes, file: Path, name: str) -> ModuleType:
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(file)
    try:
        exec(compile(source, file, "exec"), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    return module


def is_plugin(name: object) -> bool:
    """Whether a name was meant as a plug-in's, however badly."""
    return isinstance(name, str) and (":" in name or name.strip().endswith(".py"))


def short_name(name: str) -> str:
    """For people to read: a plug-in's class without its path, or a built-in name as it is."""
    return name.rpartition(":")[2].strip()


def parse_plugin(name: str, folder: Path = Path()) -> Plugin:
    """Raises ValueError, for use in a table's validator."""
    file, _, class_name = (part.strip() for part in name.rpartition(":"))
    if not file.endswith(".py") or not file.isprintable() or not class_name.isidentifier():
        raise ValueError(f'{name!r} names no plug-in; write the file and the class, as "my_file.py:MyClass"')
    return Plugin(folder / Path(file).expanduser(), class_name)


def anchored(name: str, folder: Path) -> str:
    """A plug-in's name with its path made absolute; any other name as it is."""
    if not is_plugin(name):
        return name
    plugin = parse_plugin(name, folder)
    return f"{plugin.file.resolve()}:{plugin.class_name}"


def parse_factory(name: str, folder: Path = Path()) -> tuple[Path, str]:
    """The file and the function of "my_task.py:make". The function may be left out if it is `make`."""
    try:
        return parse_plugin(name if ":" in name else f"{name}:make", folder)
    except ValueError:
        raise InputError(
            f'{name!r} names no task; write the file and the function, as "my_task.py:make"'
        ) from None


def gather_constants(table: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """For a table's validator: moves the keys that are not `known` into its `constants`."""
    given = table.get("constants", {})
    if not isinstance(given, dict):
        raise BadKeyError("constants", "should be a table of numbers")
    constants = given | {key: value for key, value in table.items() if key not in {*known, "constants"}}
    for key, value in constants.items():
        if type(value) not in (int, float) or not abs(value) < math.inf:
            raise BadKeyError(key, "a plug-in's own constants are numbers; give it one, or remove the key")
    return {key: table[key] for key in known if key in table} | {"constants": constants}


def fill_constants(defaults: Mapping[str, float], given: Mapping[str, float], table: str) -> dict[str, float]:
    """A plug-in class's constants, with the values given in the run file's `table`."""
    spelt = {fold_key(key): key for key in defaults}
    for key in given:
        if fold_key(key) not in spelt:
            fix = (
                suggest(key, defaults) if defaults else "declare it in the class's `constants`, or remove it"
            )
            raise InputError(f"{table}.{key}: the plug-in has no such constant; {fix}")
    return {**defaults, **{spelt[fold_key(key)]: value for key, value in given.items()}}

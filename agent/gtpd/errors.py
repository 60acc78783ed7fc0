"""The two ways in which a command ends badly without a traceback. Anything else is our own bug."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class GtpdError(Exception):
    """Its message names the cause and the fix."""

    exit_code: int


class InputError(GtpdError):
    """What the user gave us is wrong."""

    exit_code = 2


class RunError(GtpdError):
    """The input was right and the run failed."""

    exit_code = 1


@contextmanager
def naming(source: str | Path) -> Iterator[None]:
    """Adds the file's name to a complaint about one of its keys."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def first_cause(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error

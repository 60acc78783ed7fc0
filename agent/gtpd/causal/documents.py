"""The three JSON documents, as plain dictionaries, and their limits. The published schemas come from here."""

import unicodedata
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from pydantic import AfterValidator, ConfigDict, Field, TypeAdapter, ValidationError, with_config

from gtpd.config import suggest
from gtpd.errors import InputError
from gtpd.limits import MAX_NAME_LENGTH

MAX_NODES = 1_000
MAX_VARIABLES = 20_000
MAX_EDGES = 100_000
MAX_FILE_BYTES = 32 << 20
# Each value costs far more parsed than written, and more again if it is wrong. The limits above need 780,000.
MAX_COMMAS = 1_000_000
MAX_PROBLEMS_READ = 50_000

# No control characters, and nothing else that a drawing's XML cannot hold.
_PRINTABLE = r"^[^\u0000-\u001f\u007f-\u009f\ufffe\uffff]*$"
# Systems differ in how they write an accent, and that must not split a vote.
normalise = partial(unicodedata.normalize, "NFC")
Name = Annotated[
    str, Field(min_length=1, max_length=MAX_NAME_LENGTH, pattern=_PRINTABLE), AfterValidator(normalise)
]
Hash = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Finite = Annotated[float, Field(allow_inf_nan=False)]
Pair = tuple[str, str]

_exact = with_config(ConfigDict(strict=True, extra="forbid"))
_EDGE_LIST = Field(max_length=MAX_EDGES, fail_fast=True)


@_exact
class Variable(TypedDict, total=False):
    """A cause's `order` in time may not be later than its effect's."""

    type: Name
    order: Finite


Variables = Annotated[dict[Name, Variable], Field(max_length=MAX_VARIABLES)]


@_exact
class Ends(TypedDict):
    cause: Name
    effect: Name


@_exact
class Edge(Ends):
    coefficient: Finite
    delay: Annotated[Finite, Field(ge=0)]


@_exact
class Model(TypedDict):
    """A causal graph with no cycle."""

    variables: Variables
    edges: Annotated[list[Edge], _EDGE_LIST]


@_exact
class EdgeVote(Ends):
    """A new edge needs both numbers. For an edge of the base, one that is left out is not voted on."""

    coefficient: NotRequired[float]
    delay: NotRequired[float]
    evidence: float


@_exact
class Delta(TypedDict):
    """The changes that one node proposes to the model whose hash is `base`."""

    node: Name
    base: NotRequired[Hash]
    variables: NotRequired[Variables]
    remove_variables: NotRequired[Annotated[list[Name], Field(max_length=MAX_VARIABLES, fail_fast=True)]]
    edges: NotRequired[Annotated[list[EdgeVote], _EDGE_LIST]]
    remove_edges: NotRequired[Annotated[list[Ends], _EDGE_LIST]]


Change = Literal[
    "add-variable",
    "retype-variable",
    "keep-variable",
    "remove-variable",
    "add-edge",
    "change-edge",
    "remove-edge",
]


class Decision(TypedDict):
    """`support` counts valid votes, and `invalid` the others, by what was wrong with them."""

    change: Change
    variable: NotRequired[str]
    cause: NotRequired[str]
    effect: NotRequired[str]
    support: int
    accepted: bool
    reason: str
    invalid: NotRequired[dict[str, int]]
    definition: NotRequired[Variable]
    coefficient: NotRequired[float]
    delay: NotRequired[float]


class Abstention(TypedDict):
    source: str | None
    node: str | None
    reason: str


class Agreement(TypedDict):
    """After an exchange: the other agents, by the model that each said it had merged."""

    same: list[str]
    different: list[str]
    unknown: list[str]


class Merged(TypedDict):
    """The result of a merge. `model` can be the next base, and `hash` is its hash."""

    model: Model
    hash: str
    base: str
    nodes: int
    faulty: int
    quorum: int
    threshold: float
    voters: list[str]
    abstentions: list[Abstention]
    warnings: list[str]
    decisions: list[Decision]
    agreement: NotRequired[Agreement]


MODEL, DELTA = TypeAdapter(Model), TypeAdapter(Delta)
# For each document, what its top level holds, and what the items under each key do.
_LAYOUTS: dict[object, dict[str | None, type]] = {
    MODEL: {None: Model, "variables": Variable, "edges": Edge},
    DELTA: {None: Delta, "variables": Variable, "edges": EdgeVote, "remove_edges": Ends},
}

# JSON, or what it parses to.
Document = bytes | str | Mapping[str, object]


def json_schema(name: str) -> dict[str, Any]:
    schema = TypeAdapter({"model": Model, "delta": Delta, "result": Merged}[name]).json_schema()
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def read_file(path: Path) -> bytes:
    """At most one byte more than the limit, which `parse` then refuses."""
    try:
        with path.open("rb") as file:
            return file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None


def parse[T](kind: TypeAdapter[T], document: Document) -> T:
    """Raises ValueError, with a message that names the key and the fix."""
    if isinstance(document, bytes | str) and len(document) > MAX_FILE_BYTES:
        raise ValueError(f"larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    try:
        if isinstance(document, bytes):
            document = document.decode("utf-8-sig")
        if isinstance(document, str) and document.count(",") > MAX_COMMAS:
            raise ValueError(f"holds more than the limit of {MAX_COMMAS:,} values")
        return kind.validate_json(document) if isinstance(document, str) else kind.validate_python(document)
    except UnicodeDecodeError:
        raise ValueError("not UTF-8 text; save it with the UTF-8 encoding") from None
    except ValidationError as error:
        raise ValueError(_describe(error, _LAYOUTS[kind])) from None


def _describe(error: ValidationError, layout: Mapping[str | None, type]) -> str:
    if error.error_count() > MAX_PROBLEMS_READ:
        return f"{error.error_count():,} keys or values are wrong; compare it with gtpd causal schema"
    problems = error.errors(include_url=False, include_input=False)
    # A misspelt key is also a missing one, and the misspelling says more.
    first = next((problem for problem in problems if problem["type"] == "extra_forbidden"), problems[0])
    # The keys may be a liar's: of any length, and holding terminal escapes.
    path = [part if isinstance(part, int) else repr(part[:MAX_NAME_LENGTH])[1:-1] for part in first["loc"]]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")
    match first["type"]:
        case "extra_forbidden":
            known = layout[str(path[0]) if path[1:] else None].__annotations__
            problem = f"unknown key; {suggest(str(path[-1]).lower(), known)}"
        case "missing":
            problem = "this key is missing"
        case "string_pattern_mismatch" if path == ["base"]:
            problem = "should be the hash that gtpd causal hash prints"
        case "string_pattern_mismatch":
            problem = "a name may hold no control characters"
        case _:
            problem = first["msg"].removeprefix("Input ")
    return f"{key}: {problem}" if key else problem

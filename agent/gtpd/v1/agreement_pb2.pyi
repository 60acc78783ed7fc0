from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Signature(_message.Message):
    __slots__ = ("agent", "certificate", "value")
    AGENT_FIELD_NUMBER: _ClassVar[int]
    CERTIFICATE_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    agent: int
    certificate: bytes
    value: bytes
    def __init__(self, agent: _Optional[int] = ..., certificate: _Optional[bytes] = ..., value: _Optional[bytes] = ...) -> None: ...

class AgreementMessage(_message.Message):
    __slots__ = ("rounds", "candidates", "measured", "start", "chain", "request", "model", "endorsements")
    ROUNDS_FIELD_NUMBER: _ClassVar[int]
    CANDIDATES_FIELD_NUMBER: _ClassVar[int]
    MEASURED_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    CHAIN_FIELD_NUMBER: _ClassVar[int]
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    ENDORSEMENTS_FIELD_NUMBER: _ClassVar[int]
    rounds: int
    candidates: Candidates
    measured: Measured
    start: Start
    chain: Chain
    request: ModelRequest
    model: Model
    endorsements: Endorsements
    def __init__(self, rounds: _Optional[int] = ..., candidates: _Optional[_Union[Candidates, _Mapping]] = ..., measured: _Optional[_Union[Measured, _Mapping]] = ..., start: _Optional[_Union[Start, _Mapping]] = ..., chain: _Optional[_Union[Chain, _Mapping]] = ..., request: _Optional[_Union[ModelRequest, _Mapping]] = ..., model: _Optional[_Union[Model, _Mapping]] = ..., endorsements: _Optional[_Union[Endorsements, _Mapping]] = ...) -> None: ...

class Candidate(_message.Message):
    __slots__ = ("digest", "signature")
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    digest: bytes
    signature: Signature
    def __init__(self, digest: _Optional[bytes] = ..., signature: _Optional[_Union[Signature, _Mapping]] = ...) -> None: ...

class Candidates(_message.Message):
    __slots__ = ("candidates",)
    CANDIDATES_FIELD_NUMBER: _ClassVar[int]
    candidates: _containers.RepeatedCompositeFieldContainer[Candidate]
    def __init__(self, candidates: _Optional[_Iterable[_Union[Candidate, _Mapping]]] = ...) -> None: ...

class Measured(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Start(_message.Message):
    __slots__ = ("signatures",)
    SIGNATURES_FIELD_NUMBER: _ClassVar[int]
    signatures: _containers.RepeatedCompositeFieldContainer[Signature]
    def __init__(self, signatures: _Optional[_Iterable[_Union[Signature, _Mapping]]] = ...) -> None: ...

class Chain(_message.Message):
    __slots__ = ("value", "signatures")
    VALUE_FIELD_NUMBER: _ClassVar[int]
    SIGNATURES_FIELD_NUMBER: _ClassVar[int]
    value: bytes
    signatures: _containers.RepeatedCompositeFieldContainer[Signature]
    def __init__(self, value: _Optional[bytes] = ..., signatures: _Optional[_Iterable[_Union[Signature, _Mapping]]] = ...) -> None: ...

class Proposal(_message.Message):
    __slots__ = ("strong", "distances")
    STRONG_FIELD_NUMBER: _ClassVar[int]
    DISTANCES_FIELD_NUMBER: _ClassVar[int]
    strong: _containers.RepeatedCompositeFieldContainer[Candidate]
    distances: _containers.RepeatedCompositeFieldContainer[Distance]
    def __init__(self, strong: _Optional[_Iterable[_Union[Candidate, _Mapping]]] = ..., distances: _Optional[_Iterable[_Union[Distance, _Mapping]]] = ...) -> None: ...

class Distance(_message.Message):
    __slots__ = ("digest", "distance")
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    DISTANCE_FIELD_NUMBER: _ClassVar[int]
    digest: bytes
    distance: float
    def __init__(self, digest: _Optional[bytes] = ..., distance: _Optional[float] = ...) -> None: ...

class ModelRequest(_message.Message):
    __slots__ = ("digest",)
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    digest: bytes
    def __init__(self, digest: _Optional[bytes] = ...) -> None: ...

class Model(_message.Message):
    __slots__ = ("digest", "values")
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    digest: bytes
    values: bytes
    def __init__(self, digest: _Optional[bytes] = ..., values: _Optional[bytes] = ...) -> None: ...

class Endorsement(_message.Message):
    __slots__ = ("candidate", "manifest", "parameters", "tally", "signature")
    CANDIDATE_FIELD_NUMBER: _ClassVar[int]
    MANIFEST_FIELD_NUMBER: _ClassVar[int]
    PARAMETERS_FIELD_NUMBER: _ClassVar[int]
    TALLY_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    candidate: bytes
    manifest: bytes
    parameters: bytes
    tally: _containers.RepeatedCompositeFieldContainer[Contribution]
    signature: Signature
    def __init__(self, candidate: _Optional[bytes] = ..., manifest: _Optional[bytes] = ..., parameters: _Optional[bytes] = ..., tally: _Optional[_Iterable[_Union[Contribution, _Mapping]]] = ..., signature: _Optional[_Union[Signature, _Mapping]] = ...) -> None: ...

class Contribution(_message.Message):
    __slots__ = ("rounds", "share", "rows")
    ROUNDS_FIELD_NUMBER: _ClassVar[int]
    SHARE_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    rounds: int
    share: float
    rows: int
    def __init__(self, rounds: _Optional[int] = ..., share: _Optional[float] = ..., rows: _Optional[int] = ...) -> None: ...

class Endorsements(_message.Message):
    __slots__ = ("endorsements",)
    ENDORSEMENTS_FIELD_NUMBER: _ClassVar[int]
    endorsements: _containers.RepeatedCompositeFieldContainer[Endorsement]
    def __init__(self, endorsements: _Optional[_Iterable[_Union[Endorsement, _Mapping]]] = ...) -> None: ...

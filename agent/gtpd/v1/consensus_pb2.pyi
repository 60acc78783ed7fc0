from gtpd.v1 import agreement_pb2 as _agreement_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ConsensusMessage(_message.Message):
    __slots__ = ("tracking", "decision", "ballot", "request", "relayed", "proof", "agreement", "certificate")
    TRACKING_FIELD_NUMBER: _ClassVar[int]
    DECISION_FIELD_NUMBER: _ClassVar[int]
    BALLOT_FIELD_NUMBER: _ClassVar[int]
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    RELAYED_FIELD_NUMBER: _ClassVar[int]
    PROOF_FIELD_NUMBER: _ClassVar[int]
    AGREEMENT_FIELD_NUMBER: _ClassVar[int]
    CERTIFICATE_FIELD_NUMBER: _ClassVar[int]
    tracking: Tracking
    decision: Decision
    ballot: Ballot
    request: UpdateRequest
    relayed: Update
    proof: Proof
    agreement: _agreement_pb2.AgreementMessage
    certificate: bytes
    def __init__(self, tracking: _Optional[_Union[Tracking, _Mapping]] = ..., decision: _Optional[_Union[Decision, _Mapping]] = ..., ballot: _Optional[_Union[Ballot, _Mapping]] = ..., request: _Optional[_Union[UpdateRequest, _Mapping]] = ..., relayed: _Optional[_Union[Update, _Mapping]] = ..., proof: _Optional[_Union[Proof, _Mapping]] = ..., agreement: _Optional[_Union[_agreement_pb2.AgreementMessage, _Mapping]] = ..., certificate: _Optional[bytes] = ...) -> None: ...

class Tracking(_message.Message):
    __slots__ = ("update", "state", "probe", "streak", "rows")
    UPDATE_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    PROBE_FIELD_NUMBER: _ClassVar[int]
    STREAK_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    update: Update
    state: bytes
    probe: bytes
    streak: int
    rows: int
    def __init__(self, update: _Optional[_Union[Update, _Mapping]] = ..., state: _Optional[bytes] = ..., probe: _Optional[bytes] = ..., streak: _Optional[int] = ..., rows: _Optional[int] = ...) -> None: ...

class Update(_message.Message):
    __slots__ = ("round", "boot", "values", "signature")
    ROUND_FIELD_NUMBER: _ClassVar[int]
    BOOT_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    round: int
    boot: bytes
    values: bytes
    signature: _agreement_pb2.Signature
    def __init__(self, round: _Optional[int] = ..., boot: _Optional[bytes] = ..., values: _Optional[bytes] = ..., signature: _Optional[_Union[_agreement_pb2.Signature, _Mapping]] = ...) -> None: ...

class Decision(_message.Message):
    __slots__ = ("round", "digest", "values")
    ROUND_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    round: int
    digest: bytes
    values: bytes
    def __init__(self, round: _Optional[int] = ..., digest: _Optional[bytes] = ..., values: _Optional[bytes] = ...) -> None: ...

class Ballot(_message.Message):
    __slots__ = ("round", "digests", "weights")
    ROUND_FIELD_NUMBER: _ClassVar[int]
    DIGESTS_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    round: int
    digests: bytes
    weights: bytes
    def __init__(self, round: _Optional[int] = ..., digests: _Optional[bytes] = ..., weights: _Optional[bytes] = ...) -> None: ...

class UpdateRequest(_message.Message):
    __slots__ = ("round", "author", "digest")
    ROUND_FIELD_NUMBER: _ClassVar[int]
    AUTHOR_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    round: int
    author: int
    digest: bytes
    def __init__(self, round: _Optional[int] = ..., author: _Optional[int] = ..., digest: _Optional[bytes] = ...) -> None: ...

class Proof(_message.Message):
    __slots__ = ("round", "boot", "digests", "signatures")
    ROUND_FIELD_NUMBER: _ClassVar[int]
    BOOT_FIELD_NUMBER: _ClassVar[int]
    DIGESTS_FIELD_NUMBER: _ClassVar[int]
    SIGNATURES_FIELD_NUMBER: _ClassVar[int]
    round: int
    boot: bytes
    digests: _containers.RepeatedScalarFieldContainer[bytes]
    signatures: _containers.RepeatedCompositeFieldContainer[_agreement_pb2.Signature]
    def __init__(self, round: _Optional[int] = ..., boot: _Optional[bytes] = ..., digests: _Optional[_Iterable[bytes]] = ..., signatures: _Optional[_Iterable[_Union[_agreement_pb2.Signature, _Mapping]]] = ...) -> None: ...

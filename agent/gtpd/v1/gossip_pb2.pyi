from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Packet(_message.Message):
    __slots__ = ("hello", "header", "chunk", "more", "heartbeat")
    HELLO_FIELD_NUMBER: _ClassVar[int]
    HEADER_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    HEARTBEAT_FIELD_NUMBER: _ClassVar[int]
    hello: Hello
    header: Header
    chunk: bytes
    more: bool
    heartbeat: bool
    def __init__(self, hello: _Optional[_Union[Hello, _Mapping]] = ..., header: _Optional[_Union[Header, _Mapping]] = ..., chunk: _Optional[bytes] = ..., more: _Optional[bool] = ..., heartbeat: _Optional[bool] = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("protocol", "run", "rule", "layout", "initial_values", "data", "takes_steps", "initial_sketches", "heartbeats")
    PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    RULE_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    INITIAL_VALUES_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    TAKES_STEPS_FIELD_NUMBER: _ClassVar[int]
    INITIAL_SKETCHES_FIELD_NUMBER: _ClassVar[int]
    HEARTBEATS_FIELD_NUMBER: _ClassVar[int]
    protocol: int
    run: str
    rule: str
    layout: bytes
    initial_values: bytes
    data: bytes
    takes_steps: bool
    initial_sketches: bytes
    heartbeats: bool
    def __init__(self, protocol: _Optional[int] = ..., run: _Optional[str] = ..., rule: _Optional[str] = ..., layout: _Optional[bytes] = ..., initial_values: _Optional[bytes] = ..., data: _Optional[bytes] = ..., takes_steps: _Optional[bool] = ..., initial_sketches: _Optional[bytes] = ..., heartbeats: _Optional[bool] = ...) -> None: ...

class Header(_message.Message):
    __slots__ = ("round", "tag", "done", "base")
    ROUND_FIELD_NUMBER: _ClassVar[int]
    TAG_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    BASE_FIELD_NUMBER: _ClassVar[int]
    round: int
    tag: int
    done: bool
    base: int
    def __init__(self, round: _Optional[int] = ..., tag: _Optional[int] = ..., done: _Optional[bool] = ..., base: _Optional[int] = ...) -> None: ...

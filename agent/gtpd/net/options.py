"""gRPC's settings. Each departs from a default that would hurt."""

import ctypes
import sys

import grpc

from gtpd.limits import MAX_PACKET_BYTES

Options = list[tuple[str, int | str]]
# The largest that HTTP/2 allows; it halves the CPU per byte.
HTTP2_FRAME_BYTES = (1 << 24) - 1
# A stream's flow-control window. Over a round trip of 100 ms it carries about 1 Gbit/s.
WINDOW_PACKETS = 16
SHORTEST_PING_MS = 500
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
# glibc's own limit.
MOST_KEPT_BYTES = 32 << 20


def ping_seconds(patience: float) -> float:
    return max(2 * SHORTEST_PING_MS / 1000, min(patience, 3600))


def _either_end(patience: float, max_message_bytes: int) -> Options:
    milliseconds = int(1000 * ping_seconds(patience))
    return [
        ("grpc.max_receive_message_length", max_message_bytes),
        # No compression, so that a small message cannot unpack into a large one.
        ("grpc.compression_enabled_algorithms_bitset", 1),
        ("grpc.http2.max_frame_size", HTTP2_FRAME_BYTES),
        # Left to size the window itself, gRPC lets a flood park hundreds of megabytes with us.
        ("grpc.http2.bdp_probe", 0),
        ("grpc.http2.lookahead_bytes", WINDOW_PACKETS * min(max_message_bytes, MAX_PACKET_BYTES)),
        ("grpc.keepalive_time_ms", milliseconds),
        ("grpc.keepalive_timeout_ms", milliseconds),
        # Without this, a silent link is noticed after 60 s whatever the line above says.
        ("grpc.http2.ping_timeout_ms", milliseconds),
        ("grpc.http2.max_pings_without_data", 0),
    ]


def client_options(server_name: str, patience: float, max_message_bytes: int = MAX_PACKET_BYTES) -> Options:
    """`patience` is how many seconds a link may be silent before it is pinged, and again before it is cut."""
    return [
        *_either_end(patience, max_message_bytes),
        # The certificate must carry this name, whatever address is dialled.
        ("grpc.default_authority", server_name),
        ("grpc.enable_http_proxy", 0),
        # We redial on a new channel, which must not inherit the old one's backoff or a retry buffer.
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.enable_retries", 0),
        # Despite its name, the timeout of one attempt to connect.
        ("grpc.min_reconnect_backoff_ms", 5000),
    ]


def open_channel(address: str, credentials: grpc.ChannelCredentials, options: Options) -> grpc.aio.Channel:
    # The scheme is spelt out, or gRPC would take a host called `unix` for one.
    return grpc.aio.secure_channel(f"dns:///{address}", credentials, options)


def server_options(patience: float, max_message_bytes: int = MAX_PACKET_BYTES) -> Options:
    return [
        *_either_end(patience, max_message_bytes),
        # Or a second server would bind a used port in silence.
        ("grpc.so_reuseport", 0),
        ("grpc.http2.min_ping_interval_without_data_ms", SHORTEST_PING_MS),
        ("grpc.max_concurrent_streams", 8),
        ("grpc.server_handshake_timeout_ms", 10_000),
    ]


def keep_freed_buffers(frame_bytes: int = 0) -> None:
    """glibc returns each large buffer to the kernel, and faulting it in again costs more than TLS."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        # Beside frames that it will not keep anyway, only packets are worth the memory.
        largest = MOST_KEPT_BYTES if frame_bytes < MOST_KEPT_BYTES else 3 * MAX_PACKET_BYTES
        mallopt(M_MMAP_THRESHOLD, largest)
        mallopt(M_TRIM_THRESHOLD, 2 * largest)

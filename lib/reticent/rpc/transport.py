"""What both ends of a gRPC connection share: its limits, its timers, and the framing of large messages."""

MAX_MESSAGE_BYTES = 32 << 20
DRAIN_SECONDS = 5  # that calls in progress get when a service is told to stop
# These trail each health check; see `client`.
SERIAL_KEY = "reticent-serial"
CERTIFICATE_KEY = "reticent-certificate-bin"
TIME_KEY = "reticent-time"
VERSION_KEY = "reticent-version"

_BOTH = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.keepalive_permit_without_calls", 1),
)

SERVER_OPTIONS = (
    *_BOTH,
    # Shorter than the keep-alive time, or the server would hang up with "too many pings".
    ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
    # Otherwise a second server would share the port in silence.
    ("grpc.so_reuseport", 0),
)

CLIENT_OPTIONS = (
    *_BOTH,
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 2_000),
    ("grpc.use_local_subchannel_pool", 1),
    # Callers repeat calls themselves, with the same bytes; gRPC need not keep a copy.
    ("grpc.enable_retries", 0),
)

_LENGTH_DELIMITED = 2


def _varint(number: int) -> bytes:
    groups = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([group | 0x80 for group in groups[:-1]] + groups[-1:])


def frame(*fields: tuple[int, bytes]) -> bytes:
    """Serializes (field number, value) pairs of `bytes` in one copy. Protobuf's own takes about four."""
    pieces = []
    for number, value in fields:
        pieces += [_varint(number << 3 | _LENGTH_DELIMITED), _varint(len(value)), value]
    return b"".join(pieces)

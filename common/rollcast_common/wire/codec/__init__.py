"""Plain typed values to protobuf messages and back.

Encoders fill a message in place, which saves a copy of every tensor. Decoders check a message
against what the handshake agreed, and raise `ProtocolError` if it does not fit.
"""

from rollcast_common.wire.codec.experience import (
    decode_step,
    decode_tensor,
    decode_tensors,
    decode_unroll,
    encode_step,
    encode_tensor,
    encode_tensors,
    encode_unroll,
)
from rollcast_common.wire.codec.handshake import (
    decode_assignment,
    decode_code,
    decode_env,
    decode_lesson,
    decode_spaces,
    decode_welcome,
    encode_assignment,
    encode_code,
    encode_env,
    encode_lesson,
    encode_spaces,
    encode_welcome,
)
from rollcast_common.wire.codec.reports import (
    decode_episodes,
    decode_timing,
    encode_episodes,
    encode_timing,
)

__all__ = [
    "decode_assignment",
    "decode_code",
    "decode_env",
    "decode_episodes",
    "decode_lesson",
    "decode_spaces",
    "decode_step",
    "decode_tensor",
    "decode_tensors",
    "decode_timing",
    "decode_unroll",
    "decode_welcome",
    "encode_assignment",
    "encode_code",
    "encode_env",
    "encode_episodes",
    "encode_lesson",
    "encode_spaces",
    "encode_step",
    "encode_tensor",
    "encode_tensors",
    "encode_timing",
    "encode_unroll",
    "encode_welcome",
]

"""Converts plain typed values to protobuf messages and back.

Encoders fill a message in place, which saves a copy of every tensor. Decoders check a message
against what the handshake agreed, and raise `ProtocolError` if it does not fit.
"""

from rollcast_common.wire.codec.experience import decode_step as decode_step
from rollcast_common.wire.codec.experience import decode_tensor as decode_tensor
from rollcast_common.wire.codec.experience import decode_tensors as decode_tensors
from rollcast_common.wire.codec.experience import decode_unroll as decode_unroll
from rollcast_common.wire.codec.experience import encode_step as encode_step
from rollcast_common.wire.codec.experience import encode_tensor as encode_tensor
from rollcast_common.wire.codec.experience import encode_tensors as encode_tensors
from rollcast_common.wire.codec.experience import encode_unroll as encode_unroll
from rollcast_common.wire.codec.handshake import decode_assignment as decode_assignment
from rollcast_common.wire.codec.handshake import decode_code as decode_code
from rollcast_common.wire.codec.handshake import decode_env as decode_env
from rollcast_common.wire.codec.handshake import decode_lesson as decode_lesson
from rollcast_common.wire.codec.handshake import decode_spaces as decode_spaces
from rollcast_common.wire.codec.handshake import decode_welcome as decode_welcome
from rollcast_common.wire.codec.handshake import encode_assignment as encode_assignment
from rollcast_common.wire.codec.handshake import encode_code as encode_code
from rollcast_common.wire.codec.handshake import encode_env as encode_env
from rollcast_common.wire.codec.handshake import encode_lesson as encode_lesson
from rollcast_common.wire.codec.handshake import encode_spaces as encode_spaces
from rollcast_common.wire.codec.handshake import encode_welcome as encode_welcome
from rollcast_common.wire.codec.reports import decode_episodes as decode_episodes
from rollcast_common.wire.codec.reports import decode_timing as decode_timing
from rollcast_common.wire.codec.reports import encode_episodes as encode_episodes
from rollcast_common.wire.codec.reports import encode_timing as encode_timing

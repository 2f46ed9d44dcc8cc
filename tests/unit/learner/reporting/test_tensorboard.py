"""The checksum that frames each of TensorBoard's events."""

from rollcast_learner.reporting.records import masked_crc32c


def test_this_tensorboardx_still_has_the_checksum_of_tfrecord_files():
    """`masked_crc32c` is not public, and TensorBoard silently stops reading at a wrong checksum."""
    crc = 0xE3069283  # CRC-32C's published check value, which is that of these nine bytes.
    assert masked_crc32c(b"123456789") == ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32

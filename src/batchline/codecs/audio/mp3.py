"""The framing of MP3 files, which have no magic number and need not state their length."""

from batchline.storage.blobs import Buffer

# Layer III, by the version bits of a frame's header: MPEG-1, 2 and 2.5.
RATES = {3: (44100, 48000, 32000), 2: (22050, 24000, 16000), 0: (11025, 12000, 8000)}
MPEG1_KILOBITS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
MPEG2_KILOBITS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)


def id3_size(data: Buffer) -> int:
    """The bytes taken by the tag that may come before the audio."""
    if len(data) < 10 or data[:3] != b"ID3" or data[3] not in (2, 3, 4):
        return 0
    return 10 + (data[6] << 21 | data[7] << 14 | data[8] << 7 | data[9])


def is_mp3(head: Buffer) -> bool:
    if id3_size(head):
        return True
    # Eleven set bits are weak evidence, so a second frame must follow the first.
    size = _frame_size(head)
    return bool(size and (len(head) < size + 4 or _frame_size(head[size : size + 4])))


def states_length(data: Buffer) -> bool:
    start = id3_size(data)
    first_frame = bytes(data[start : start + 48])
    return b"Xing" in first_frame or b"Info" in first_frame


def with_length(data: Buffer) -> Buffer:
    """Put a frame count before a variable-bitrate file that has none.

    Without one, libsndfile guesses the length from the first frame's bitrate, and reads no further.
    """
    if states_length(data):
        return data
    start = end = id3_size(data)
    bitrates = []
    while size := _frame_size(data[end : end + 4]):
        bitrates.append(data[end + 2] >> 4)
        end += size
    if len(set(bitrates)) < 2:
        return data
    # The count lies in a silent frame of the same kind, with no checksum and a bitrate that leaves room.
    header = bytes([0xFF, data[start + 1] | 1, 0x90 | data[start + 2] & 0x0C, data[start + 3]])
    mono = header[3] >> 6 == 3
    side_info = (17 if mono else 32) if header[1] >> 3 & 3 == 3 else (9 if mono else 17)
    frame = header + bytes(side_info) + b"Xing\0\0\0\1" + len(bitrates).to_bytes(4)
    return frame.ljust(_frame_size(header), b"\0") + data[start:]


def _frame_size(head: Buffer) -> int:
    """The bytes in the frame that begins here, or 0 if none does."""
    if len(head) < 4 or head[0] != 0xFF or head[1] & 0xE6 != 0xE2:
        return 0
    version, bitrate, rate = head[1] >> 3 & 3, head[2] >> 4, head[2] >> 2 & 3
    bits = 144_000 * MPEG1_KILOBITS[bitrate] if version == 3 else 72_000 * MPEG2_KILOBITS[bitrate]
    if not bits or version not in RATES or rate == 3:
        return 0
    return bits // RATES[version][rate] + (head[2] >> 1 & 1)

"""A batch of 16-bit WAV files from one writer, converted and padded with no Python call a clip."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.codecs.audio.clips import FLOAT32, channel_count
from batchline.codecs.audio.wav import INTEGER, DamagedError, is_wav, parse_wav
from batchline.core import buffers, collate
from batchline.core.field import Field, Padding
from batchline.core.rows import Rows
from batchline.storage.blobs import Packed

LONGEST_HEADER = 1024
TOTAL_SIZE = slice(4, 8)  # within a header


def padded_pcm(files: Packed, field: Field, padding: Padding) -> tuple[NDArray[Any], Rows] | None:
    """The batch and its lengths, if all files are whole and have the first one's header but for their sizes."""
    try:
        if not files or not is_wav(files[0]):
            return None
        wav = parse_wav(files[0])
    except DamagedError:
        return None
    is_as_field = (wav.rate, wav.channels) == (field.rate, channel_count(field.shape))
    if not is_as_field or (wav.order, wav.encoding) != ("<", (INTEGER, 2)):
        return None
    if wav.start > min(LONGEST_HEADER, files.sizes.min()):
        return None
    headers = files.buffer[files.starts[:, None] + np.arange(wav.start)]
    sizes = headers[:, -4:].copy().view("<i4")[:, 0].astype(np.int64)
    headers[:, TOTAL_SIZE] = headers[:, -4:] = 0
    if headers.tobytes() != headers[0].tobytes() * len(files) or sizes.min() <= 0:
        return None
    if (sizes > files.sizes - wav.start).any():
        return None

    from batchline.codecs.audio.pcm_kernel import convert_and_pad

    lengths = sizes // (2 * wav.channels)
    batch = buffers.empty((len(files), collate.padded_length(lengths, padding), *field.shape[1:]), FLOAT32)
    convert_and_pad(files.buffer, files.starts + wav.start, lengths * wav.channels, padding.value, batch.reshape(-1))
    return batch, lengths

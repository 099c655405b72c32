"""Frames as MP4 files that decode to the very same values."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.core.errors import require
from batchline.core.field import Field

FRAME_RATE = 25  # frames keep no times, and a player needs some


def encode_videos(videos: Any, field: Field, file_type: str, quality: int | None) -> list[bytes]:
    """The rows of a video field of uint8 RGB as files."""
    return [_encode(np.moveaxis(video, 1, -1) if field.channels_first else video) for video in videos]


def _encode(video: NDArray[np.uint8]) -> bytes:
    av, file = require("av", "video"), io.BytesIO()
    with av.open(file, "w", "mp4") as container:
        stream = container.add_stream("libx264rgb", FRAME_RATE, {"qp": "0", "preset": "veryfast", "g": "50"})
        stream.height, stream.width, stream.pix_fmt, stream.thread_count = *video.shape[1:3], "rgb24", 1
        for picture in video:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24")))
        container.mux(stream.encode(None))
    return file.getvalue()

"""Writing videos: frames as lossless MP4, and a stored video again with each frame changed, as by a resize."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.codecs.video.column import EncodedVideos
from batchline.codecs.video.frames import PictureTrack, Upright
from batchline.core.errors import require
from batchline.core.field import Field
from batchline.core.threads import stop_if_cancelled
from batchline.storage.blobs import Blobs

FRAME_RATE = 25  # frames keep no times, and a player needs some
H264 = {"crf": "18", "preset": "veryfast", "g": "50"}  # the loss is hard to see, and seeks are short
BT601 = 6  # the colour matrix that RGB frames are converted by


def encode_videos(videos: Any, field: Field, file_type: str, quality: int | None) -> list[bytes]:
    """Each row of a uint8 RGB video field as a lossless MP4. The last two arguments matter only to other media."""
    return [_encode(np.moveaxis(video, 1, -1) if field.channels_first else video) for video in videos]


def _encode(video: NDArray[np.uint8]) -> bytes:
    av, file = require("av", "video"), io.BytesIO()
    with av.open(file, "w", "mp4") as container:
        stream = container.add_stream("libx264rgb", FRAME_RATE, {"qp": "0", "preset": "veryfast", "g": "50"})
        encoder = stream.codec_context
        encoder.height, encoder.width, encoder.pix_fmt, encoder.thread_count = *video.shape[1:3], "rgb24", 1
        for picture in video:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24")))
        container.mux(stream.encode(None))
    return file.getvalue()


def transcoded(files: Blobs, row: int, change: Callable[[NDArray[np.uint8]], NDArray[np.uint8]]) -> bytes:
    """A stored video with each upright frame changed, as H.264 with the same times and the very same sound."""
    av, videos, file = require("av", "video"), EncodedVideos(files), io.BytesIO()
    # The file is opened twice, so that its frames and its sound can each be read at their own pace.
    with videos.opened(row, whole=True) as seen, videos.opened(row) as heard:
        track, sound = PictureTrack(seen), heard.stream("audio")
        tick, rate = seen.stream("video").time_base, seen.stream("video").average_rate or FRAME_RATE
        # Matroska holds the kinds of sound that MP4 does not.
        is_mp4 = sound is None or (seen.format == "mov" and not sound.codec_context.name.startswith(("pcm", "amr")))
        with av.open(file, "w", "mp4" if is_mp4 else "matroska") as container:
            stream = container.add_stream("libx264", rate, H264)
            encoder = stream.codec_context
            encoder.time_base, encoder.colorspace, encoder.thread_count = tick, BT601, 1
            copied = sound and container.add_stream_from_template(sound)
            packets, heard_until, upright = heard.packets("audio") if sound else iter(()), -np.inf, None
            for stamp, stored in track:
                stop_if_cancelled()
                is_first, upright = upright is None, upright or Upright(av, stored)
                frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(change(upright(stored))), "rgb24")
                if is_first:
                    encoder.height, encoder.width = frame.height, frame.width
                    encoder.pix_fmt = "yuv444p" if frame.height % 2 or frame.width % 2 else "yuv420p"
                frame.pts, frame.time_base = stamp, tick
                container.mux(stream.encode(frame))
                while heard_until < stamp * tick and (packet := next(packets, None)) is not None:
                    heard_until, packet.stream = (packet.dts or 0) * packet.time_base, copied
                    container.mux(packet)
            container.mux(stream.encode(None))
            for packet in packets:
                packet.stream = copied
                container.mux(packet)
    return file.getvalue()

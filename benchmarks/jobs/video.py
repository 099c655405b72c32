"""Jobs on video: 16 frames at 224 pixels from H.264, with their sound."""

from benchmarks.headlines import Headline
from benchmarks.running import Job, Row, Run

PEERS = {"PyAV": "pyav", "torchcodec": "torchcodec"}


def _job(title: str, folder: str, stride: int, crops: bool, headline: Headline | None = None) -> Job:
    arguments = folder, stride, crops
    ours = Run("batchline", "video_ours.clips", arguments)
    peers = (Run(name, f"video_peers.{function}", arguments, "torch") for name, function in PEERS.items())
    return Job(folder, [Row(title, ours, peer, 1.5, headline=headline) for peer in peers])


JOBS = {
    "face_clips": _job("Face videos, 16 frames with sound", "face_videos", 1, False),
    "action_clips": _job(
        "Action videos, 16 frames 4 apart with sound, random crop", "action_videos", 4, True, Headline.VIDEO
    ),
}

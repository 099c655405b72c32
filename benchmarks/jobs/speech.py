"""Speech features, and clips of long recordings."""

from benchmarks.running import Job, Row, Run


def _ours(function: str, *arguments: object, name: str = "batchline") -> Run:
    return Run(name, f"speech_ours.{function}", arguments)


def _peer(name: str, function: str, *arguments: object) -> Run:
    return Run(name, f"speech_peers.{function}", arguments, "torch")


# fmt: off
JOBS = {
    "fbank": Job("utterances", [
        Row("FLAC to fbank with speed changes and SpecAugment, in 200-second batches",
            _ours("fbank"), _peer("lhotse", "lhotse_fbank"), 2.5, headline="FLAC to fbank"),
    ]),
    "segments": Job("long_recordings", [
        row for suffix in ("wav", "flac") for row in (
            Row(f"One-second clips of hour-long {suffix.upper()}",
                _ours("segments", suffix), _peer("soundfile, two workers", "soundfile_segments", suffix), 1),
            Row(f"Memory, one-second clips of hour-long {suffix.upper()}",
                _ours("segment_memory", suffix), None, 300, "MB"),
        )
    ]),
}
# fmt: on

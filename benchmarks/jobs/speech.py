"""Speech features, and clips of long recordings."""

from benchmarks.running import Job, Row
from benchmarks.runs import ours_in, peers_in

ours, peer = ours_in("speech_ours"), peers_in("speech_peers")

# fmt: off
JOBS = {
    "fbank": Job("utterances", [
        Row("FLAC to fbank with speed changes and SpecAugment, in 200-second batches",
            ours("fbank"), peer("lhotse", "lhotse_fbank"), 2.5),
    ]),
    "segments": Job("long_recordings", [
        row for suffix in ("wav", "flac") for row in (
            Row(f"One-second clips of hour-long {suffix.upper()}",
                ours("segments", suffix), peer("soundfile, two workers", "soundfile_segments", suffix), 1),
            Row(f"Memory, one-second clips of hour-long {suffix.upper()}",
                ours("segment_memory", suffix), None, 300, "MB"),
        )
    ]),
}
# fmt: on

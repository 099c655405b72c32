"""Jobs on tokenized text."""

from benchmarks.running import Job, Row, Run

OURS = Run("batchline", "packing.ours")
TITLE = "Packed rows of 1,024 tokens from three mixed sources"

JOBS = {
    "packed": Job(
        "corpora",
        [
            Row(TITLE, OURS, Run("Grain", "packing.grain_packed", (0,), "torch"), 10),
            Row(TITLE, OURS, Run("Grain, 2 workers", "packing.grain_packed", (2,), "torch"), 10),
        ],
    ),
}

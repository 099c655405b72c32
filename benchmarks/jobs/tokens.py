"""Jobs on tokenized text."""

from benchmarks.headlines import Headline
from benchmarks.running import Job, Row, Run

OURS = Run("batchline", "packing.ours")
TITLE = "Packed rows of 1,024 tokens from three mixed sources"

JOBS = {
    "packed": Job(
        "corpora",
        [
            Row(TITLE, OURS, Run(name, "packing.grain_packed", (workers,), "torch"), 10, headline=Headline.TOKENS)
            for name, workers in [("Grain", 0), ("Grain, 2 workers", 2)]
        ],
    ),
}

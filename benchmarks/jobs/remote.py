"""Jobs on shards that a server holds."""

from benchmarks.headlines import Headline
from benchmarks.running import Job, Row, Run


def _rows(name: str, title: str, **shown: object) -> list[Row]:
    ours = Run("batchline", "remote.ours", (name,))
    peer = Run("webdataset", "remote.web_dataset", (name,), "torch")
    return [
        Row(f"{title} over HTTP, shuffled", ours, peer, 1, **shown),
        Row(f"{title} over HTTP, data fetched in an epoch", ours, None, 1.3, "passes"),
        Row(f"{title} over HTTP, first batch", ours, peer, 0.67, "s"),
        Row(f"{title} over HTTP, first batch after the imports", ours, peer, 0.67, "ms"),
    ]


ROW_BY_ROW = "A true shuffle takes a request for each row, where webdataset streams shards through a buffer."

JOBS = {
    "remote": Job("served", _rows("photos", "Photos", headline=Headline.REMOTE)),
    "remote_small": Job("served", _rows("cifar", "32-pixel pictures", drawback=ROW_BY_ROW)),
}

"""Jobs on shards that a server holds."""

from benchmarks.running import Job, Row, Run


def _rows(name: str) -> list[Row]:
    ours = Run("batchline", "remote.ours", (name,))
    peer = Run("webdataset", "remote.web_dataset", (name,), "torch")
    return [
        Row(f"`{name}` over HTTP, shuffled", ours, peer, 1),
        Row(f"`{name}` over HTTP, data fetched in an epoch", ours, None, 1.3, "passes"),
        Row(f"`{name}` over HTTP, first batch", ours, peer, 0.67, "s"),
        Row(f"`{name}` over HTTP, first batch after the imports", ours, peer, 0.67, "ms"),
    ]


JOBS = {"remote": Job("served", _rows("photos")), "remote_small": Job("served", _rows("cifar"))}

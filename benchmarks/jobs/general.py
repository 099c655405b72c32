"""Jobs on arrays, containers, tables, memory and start-up."""

from benchmarks.headlines import Headline
from benchmarks.running import Job, Row, Run
from benchmarks.runs import SAME, launch, limits, mlx, ours, plain, tf, torch, training
from benchmarks.workloads import SMALL_SHARDS

CONTAINERS = {
    "tfrecord": "TFRecord", "recordio": "RecordIO", "webdataset": "WebDataset", "parquet": "Parquet", "arrow": "Arrow",
}  # fmt: skip
SCANNED = {f"big_shards/{name}": f"2 GB of {CONTAINERS[name]}" for name in ("tfrecord", "recordio", "webdataset")}

# Laid out by hand, so that it reads as the table that it makes.
# fmt: off
JOBS = {
    "mnist": Job("fashion", [
        Row("`mnist`, batch 256", ours("mnist", 256), tf("mnist"), 2, headline=Headline.MNIST),
        Row("`mnist`, batch 256", ours("mnist", 256), plain("NumPy loop", "mnist", 256), 1.5, headline=Headline.MNIST),
        Row("`mnist`, batch 32", ours("mnist", 32), plain("NumPy loop", "mnist", 32), 1),
    ]),
    "cifar": Job("cifar", [
        Row("`cifar`", ours("cifar"), mlx("cifar"), 7, headline=Headline.CIFAR),
    ]),
    "augment": Job("cifar", [
        Row("`cifar` with affine, jitter and erasing",
            ours("augmented_cifar"), torch("torchvision", "augmented_cifar"), 10),
    ]),
    "containers": Job("photos containers", [
        Row(f"`photos` from {title}", ours("photos", f"containers/{name}"), ours("photos", name="a folder"), SAME)
        for name, title in CONTAINERS.items()
    ]),
    "mel": Job("recordings", [
        Row("WAV to log-mel", ours("log_mel"), torch("torchaudio", "torchaudio_log_mel"), 2, headline=Headline.MEL),
        Row("WAV to log-mel", ours("log_mel"), torch("librosa", "librosa_log_mel"), 2, headline=Headline.MEL),
    ]),
    "examples": Job("small_examples", [
        Row("1M small TFRecord Examples", ours("small_examples"), tf("small_examples"), 2),
    ]),
    "ndarrayiter": Job("fashion", [
        Row("`NDArrayIter`, shuffled", ours("ndarray_iter"), Run("MXNet", "mxnet_io.ndarray_iter", (), "mx"), 5),
    ]),
    "training": Job("cifar photos", [
        Row(f"`{name}` beside a training loop", training(ours(name)), training(peer), 1)
        for name in ("cifar", "photos") for peer in (mlx(name), torch("torchvision", name))
    ]),
    "idx": Job("fashion", [
        Row("Fashion-MNIST .gz to an array, first time",
            ours("idx_array", False), plain("idx2numpy", "idx_array"), 1.5, "ms"),
        Row("Fashion-MNIST .gz to an array, cached",
            ours("idx_array", True), plain("idx2numpy", "idx_array"), 10, "ms"),
    ]),
    "export": Job("cifar", [
        Row(f"10,000 CIFAR records to {suffix.upper()}",
            ours("export", suffix), plain("Pillow loop", "export", suffix), 2, "files/s")
        for suffix in ("jpg", "png")
    ]),
    "resized_copy": Job("photos", [
        Row("`photos` exported with `--resize 256 --keep-names`",
            ours("resized_copy"), plain("Pillow loop", "resized_copy"), 2, "files/s"),
    ]),
    "near_duplicates": Job("photos digits", [
        Row("`stats --near-duplicates` on `photos`", ours("near_duplicates", "photos"), None, 200, "rows/s"),
        Row("`stats --near-duplicates` on 200,000 digits",
            ours("near_duplicates", "digits/200000"), None, 20_000, "rows/s"),
    ]),
    "launch": Job("fashion cifar", [
        Row("Process start to first batch, `cifar`", launch(ours("cifar")), launch(torch("torch", "cifar", 0)), 3, "s"),
        Row("Very first launch, `cifar`", launch(ours("cifar"), first=True), None, 10, "s"),
        Row("Numba or frameworks imported by `info`",
            ours("info_imports").but(environment="torch"), None, 0, "libraries"),
    ]),
    "listing": Job("faces many_files", [
        Row("Opening a folder of 200,000 files", ours("list_folder"), torch("ImageFolder", "list_folder"), 1, "s"),
        Row("Memory of that listing", ours("list_folder"), None, 150, "bytes a file"),
    ]),
    "shards": Job("containers small_shards", temporary="big_shards", rows=[
        *(Row(f"First open of {title}", ours("first_open", name), None, 1, "GB/s") for name, title in SCANNED.items()),
        *(Row(f"Second open of {title}", ours("second_open", name), None, 0.2, "s") for name, title in SCANNED.items()),
        Row("Read from 5,000 shards under `ulimit -n 256`", ours("small_shards"), None, 10 * SMALL_SHARDS, "rows"),
    ]),
    "memory": Job("records faces voices tenfold_pairs", [
        Row("Memory, shuffling 10 GB of records", ours("record_memory", 10), None, 300, "MB"),
        Row("Memory, shuffling 10 GB of records",
            ours("record_memory", 10), ours("record_memory", 1, name="1 GB"), SAME, "MB"),
        Row("Memory, ten epochs of `pairs`",
            ours("pairs_memory", ".", 10), ours("pairs_memory", ".", 2, name="two epochs"), SAME, "MB"),
        Row("Memory, ten times the `pairs` data",
            ours("pairs_memory", "tenfold_pairs", 1), ours("pairs_memory", ".", 10, name="the usual data"), SAME, "MB"),
    ]),
    "cold": Job("records", [
        Row("3 KB records from 8 GB, cold page cache", ours("cold_records"), plain("NumPy memmap", "cold_records"), 10),
    ]),
    "order": Job("", [
        Row("Resuming at row 900 million of a billion",
            ours("resume", 900_000_000), ours("resume", 0, name="row 0"), SAME, "ms"),
        Row("Planning for 1,024 ranks",
            ours("planning", 1024), ours("planning", 1, name="one rank"), SAME, "µs a step"),
    ]),
    "scaling": Job("digits", [
        row for command in ("check", "stats") for row in (
            Row(f"`{command}` on 2M rows", ours("command_time", command, 2_000_000),
                ours("command_time", command, 200_000, name="200,000"), SAME, "µs a row"),
            Row(f"Memory of `{command}`, from 200,000 to 2M rows",
                ours("command_growth", command, 200_000, 2_000_000), None, 16, "bytes a row"),
        )
    ]),
    "many_rows": Job("", [
        Row(f"Memory of {title}, on 50M rows", limits("row_memory", job), None, 16, "bytes a row")
        for job, title in [("weights", "weights"), ("balanced", "balanced classes"), ("buckets", "buckets"),
                           ("split", "a stratified split")]
    ]),
    "bounds": Job("photos large_photos", [
        Row("Memory, skipping 0.8% bad `photos`",
            limits("skipping_memory", 125), limits("skipping_memory", 10**6, name="none bad"), SAME, "MB"),
        *(Row(f"Memory, jitter before resizing 12-megapixel photos, {title}", limits("large_photo_memory", threads),
              None, 1074, "MB") for threads, title in [(1, "one thread"), (16, "16 threads")]),
        Row("First batch of 400 nested `concat`s",
            limits("chain", 400), limits("chain", 20, name="20"), SAME, "ms a link"),
    ]),
    "tables": Job("", temporary="large_tables", rows=[
        row for name, title in [("rows.jsonl", "1 GB of JSONL"), ("rows.csv", "475 MB of CSV")] for row in (
            Row(f"First open of {title}", limits("table", name),
                limits("datasets_table", name, name="datasets", environment="torch"), 1, "s",
                drawback="Every cell is checked before a column gets its type. Later opens use the cache."),
            Row(f"Memory, first open of {title}", limits("table", name), None, 400, "MB"),
        )
    ]),
    "coco": Job("", temporary="large_coco", rows=[
        Row("First open of a COCO file of 860,000 objects", limits("coco", True),
            limits("pycocotools_coco", name="pycocotools", environment="torch"), 1, "s"),
        Row("Later opens of that COCO file", limits("coco", False), None, 0.3, "s"),
        Row("Memory, later opens of that COCO file", limits("coco", False), None, 150, "MB"),
    ]),
    "zip": Job("large_zip", [
        Row("First batch from a deflated zip of 500,000 files",
            limits("large_zip"), limits("zipfile_zip", name="zipfile"), 1, "s"),
    ]),
}
# fmt: on

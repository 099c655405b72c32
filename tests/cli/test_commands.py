import functools
import hashlib
import json
import os
import shutil
import signal
import struct
import subprocess
import sys
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import batchline as bl
from batchline.cli.main import main
from batchline.core.system import WINDOWS
from batchline.opening import download

IMAGES = np.random.default_rng(0).integers(0, 256, (12, 6, 8), np.uint8)
ESCAPE = "\x9b" if WINDOWS else "\x1b"  # Windows allows only the second set of control characters in names
COMMAND = [sys.executable, "-m", "batchline"]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs the command line, checks its exit status, and gives what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert (stop.value.code or 0) == status, printed
        return printed.out + printed.err

    return run


@pytest.fixture
def digits(tmp_path):
    """IDX files whose test split has the last picture of the training split."""
    (folder := tmp_path / "digits").mkdir()
    for split, images in (("train", IMAGES[:9]), ("t10k", IMAGES[8:])):
        labels = bytes(row % 3 for row in range(len(images)))
        (folder / f"{split}-images-idx3-ubyte").write_bytes(struct.pack(">4i", 0x803, *images.shape) + images.tobytes())
        (folder / f"{split}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 0x801, len(labels)) + labels)
    return folder


@pytest.fixture
def photos(tmp_path):
    for row, image in enumerate(IMAGES):
        (folder := tmp_path / "photos" / ["[red]cat", f"dog{ESCAPE}[2J"][row % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[: 2 + row % 3]).save(folder / f"{row:02}.png")
    (tmp_path / "photos" / ".DS_Store").write_text("x")
    return tmp_path / "photos"


def test_demo_runs_twice_and_spares_other_folders(run, digits):
    assert run("demo").splitlines()[:20] == run("demo").splitlines()[:20]
    assert Image.open("batchline-demo/sheet.png").width > 500
    assert len(bl.open("batchline-demo/pictures", split="test")) == 200
    assert "did not make it" in run("demo", digits, status=1)


def test_info_explains_classes_that_are_large_numbers(run):
    for year in "2019", "2020":
        Path("years", year).mkdir(parents=True)
        Image.fromarray(IMAGES[0]).save(f"years/{year}/a.png")
    assert "list them in --classes" in run("info", "years")
    assert "0 2019   1 2020" in run("info", "years", "--classes", "2019,2020")


def test_info(run, digits):
    report = json.loads(run("info", digits, "--json", "--classes", "x,y,z"))
    assert report["format"] == "idx"
    assert [(split["name"], split["rows"]) for split in report["splits"]] == [("train", 9), ("test", 4)]
    assert report["splits"][0]["fields"]["image"]["shape"] == [6, 8]
    assert report["splits"][0]["fields"]["label"]["classes"] == ["x", "y", "z"]
    text = run("info", digits, "--split", "t10k", "--bytes")
    assert "00 00 00 04" in text
    assert "train" not in text


def test_info_counts_what_is_left_out(run, photos):
    assert "1 hidden" in run("info", photos)


def test_layout_options(run, digits):
    options = "--layout", "image:u1[6,8]:HW", "--header-bytes", 16, "--json"
    assert json.loads(run("info", digits / "train-images-idx3-ubyte", *options))["rows"] == 9


def test_info_imports_no_kernels_or_frameworks(digits):
    trace = subprocess.run([sys.executable, "-X", "importtime", *COMMAND[1:], "info", digits], capture_output=True)
    imported = {line.rpartition("|")[2].strip() for line in trace.stderr.decode().splitlines()}
    assert trace.returncode == 0
    assert "numpy" in imported
    assert not imported & {"numba", "torch", "jax", "tensorflow", "pyarrow", "PIL"}


@pytest.mark.parametrize("command", ["info", "show", "stats"])
def test_names_stay_text(run, photos, command):
    text = run(command, photos)
    assert "[red]cat" in text
    assert f"dog\\x{ord(ESCAPE):x}[2J" in text
    assert ESCAPE not in text


def test_show_never_overwrites_its_source(run, photos):
    picture = photos / "[red]cat" / "00.png"
    before = picture.read_bytes()
    assert "read from" in run("show", photos, "-o", picture, status=1)
    assert picture.read_bytes() == before


def test_show_prints_a_table_without_media(run):
    Path("table.csv").write_text("name,label\nfirst,cat\nsecond,dog\n")
    assert run("show", "table.csv").splitlines()[-1].split() == ["1", "second", "dog"]


def test_export_has_split_folders_only_for_several_splits(run, digits):
    run("export", digits, "all")
    run("export", digits, "one", "--split", "test", "--to", "jpg", "--limit", 2, "--quality", 80)
    np.testing.assert_array_equal(Image.open("all/test/1/00001.png"), IMAGES[9])
    assert sorted(map(Path.as_posix, Path("one").rglob("*.jpg"))) == ["one/0/00000.jpg", "one/1/00001.jpg"]
    assert "not empty" in run("export", digits, "one", status=1)
    run("export", *digits.glob("train*"), "one", "--to", "tfrecord", "--shard-size", "0.5kB", "--overwrite")
    assert len(list(Path("one").glob("*.tfrecord"))) > 1
    assert len(bl.open("one")) == 9


def test_check_lists_every_bad_record(run, photos):
    assert "all are good" in run("check", photos)
    bad = sorted(photos.rglob("*.png"))[1::5]
    for path in bad:
        path.write_bytes(path.read_bytes()[:45])
    report = json.loads(run("check", photos, "--json", status=1))
    assert [problem["row"] for problem in report["problems"]] == [1, 6, 11]
    text = run("check", photos, status=1)
    assert all(path.name in text for path in bad)
    assert "3 unreadable rows" in run("stats", photos)


@pytest.mark.parametrize("command", ["info", "check"])
def test_mixed_sample_rates_are_listed(run, samples, command):
    assert "1234, 8000, 44100, 48000 Hz" in run(command, samples / "audio/wav-variety")
    assert "several" not in run(command, samples / "audio/librispeech")


def test_check_notes_mixed_channels(run, samples):
    assert "channel counts: 1, 2, 3, 4, 5. Give its clips one with bl.Mono" in run(
        "check", samples / "audio/wav-variety"
    )


def test_download_prints_a_path_that_opens(run, digits, monkeypatch):
    checksums = {path.name: hashlib.md5(path.read_bytes()).hexdigest() for path in digits.iterdir()}
    monkeypatch.setitem(download.DATASETS, "digits", download.Published([], checksums))
    handler = functools.partial(SimpleHTTPRequestHandler, directory=digits.parent)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("BATCHLINE_MIRROR", f"http://127.0.0.1:{server.server_port}")
        try:
            path = run("download", "digits", "-o", "fetched").splitlines()[0]
            assert "HTTP 404" in run("download", "kmnist", status=1)
        finally:
            server.shutdown()
    assert len(bl.open(path, split="train")) == 9


def test_check_goes_on_past_a_split_that_cannot_be_opened(run, digits):
    os.truncate(digits / "train-images-idx3-ubyte", 100)
    text = run("check", digits, status=1)
    assert "train-images" in text
    assert "Checked 4 rows" in text


def test_stats(run, digits):
    text = run("stats", digits)
    assert f"bl.Normalize(mean={IMAGES[:9].mean() / 255:.4g}, std={IMAGES[:9].std() / 255:.4g})" in text
    assert "test: 1 row also in train" in text
    (found,) = json.loads(run("stats", digits, "--json"))["duplicates"]
    assert (found["examples"][0]["row"], found["examples"][0]["same_as_row"]) == (0, 8)


def test_stats_draws_bars_in_a_code_page(digits):
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert b"#" * 24 in subprocess.run([*COMMAND, "stats", digits], env=environment, capture_output=True).stdout


def test_stats_counts_the_rest_of_a_row_with_an_empty_cell(run):
    Path("rows.csv").write_text("label,age,height\na,1,5\nb,,6\nb,3,10\n")
    (split,) = json.loads(run("stats", "rows.csv", "--json"))["splits"]
    assert split["unreadable"] == 1
    assert [entry["rows"] for entry in split["fields"]["label"]["classes"]] == [1, 2]
    assert (split["fields"]["age"]["mean"], split["fields"]["height"]["mean"]) == ([2], [7])


def test_bench_names_a_slow_callable(run, digits):
    Path("mine.py").write_text(
        "import time\n"
        "def slow(image):\n    time.sleep(0.005)\n    return image\n"
        "def prepare(ds):\n    return ds.map(image=slow)\n"
    )
    for options in (["--op", "Cast('float32')", "--op", "image=mine.py:slow"], ["--pipeline", "mine.py:prepare"]):
        (report,) = json.loads(run("bench", digits, "--split", "test", "--seconds", 0, "--json", *options))["splits"]
        assert report["bottleneck"] == "python slow"
        assert report["samples"] == 4


def test_bench_resizes_unequal_images(run, photos):
    assert "Resize((224, 224))" in run("bench", photos, "--seconds", 0)


def test_cache_is_listed_and_cleared(run, cache_folder):
    from batchline.storage import cache

    path = cache.entry("index", "key", lambda path: path.write_bytes(bytes(1500)), source="some.tar")
    assert "1.5 kB  index  some.tar" in run("cache")
    run("cache", "clear")
    assert not path.exists()
    assert json.loads(run("cache", "--json"))["entries"] == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("info absent", "absent"),
        ("check absent --json", "absent"),
        ("info digits --split dev", "train"),
        ("info digits --format pgn", "idx"),
        ("info digits --fields imgae", "Did you mean 'image'"),
        ("info digits --fill x", "FIELD=VALUE"),
        ("info digits --classes absent.txt", "absent.txt"),
        ("show digits -o sheet.txt", ".png"),
        ("show digits -n 0", "count"),
        ("export digits out --shard-size big", "500MB"),
        ("bench digits --op Rezise(3)", "Did you mean 'Resize'"),
        ("bench digits --op Resize(open)", "plain arguments"),
        ("bench digits --op absent.py:f", "absent.py"),
        ("download nmist", "mnist"),
        ("cache empty", "clear"),
    ],
)
def test_bad_input_gives_one_line(run, digits, arguments, message):
    (line,) = run(*arguments.split(), status=1).splitlines()
    assert message in line
    assert "BATCHLINE_TRACEBACK" not in line


def test_a_usage_error_has_status_1_and_help_has_0(run):
    assert "--frmat" in run("info", "x", "--frmat", status=1)
    assert "export" in run()
    assert bl.__version__ in run("--version")


@pytest.mark.parametrize("command", ["info", "show"])
def test_a_closed_pipe_is_quiet(digits, command):
    reader, writer = os.pipe()
    os.close(reader)
    assert subprocess.run([*COMMAND, command, digits], stdout=writer, stderr=subprocess.PIPE).stderr == b""
    os.close(writer)


@pytest.mark.posix("signals")
def test_ctrl_c_is_quiet(digits, tmp_path):
    (tmp_path / "mine.py").write_text("def prepare(ds):\n    print('ready', flush=True)\n    return ds\n")
    arguments = ["bench", digits, "--seconds", "60", "--pipeline", f"{tmp_path}/mine.py:prepare"]
    with subprocess.Popen(
        [*COMMAND, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits "ignore"
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.communicate()[1].strip() == b""
    assert process.returncode == 130


def test_ctrl_c_inside_generated_code_has_the_same_status(digits, tmp_path):
    (tmp_path / "mine.py").write_text("def prepare(ds):\n    exec('raise KeyboardInterrupt')\n")
    done = subprocess.run([*COMMAND, "bench", digits, "--pipeline", f"{tmp_path}/mine.py:prepare"], capture_output=True)
    assert (done.returncode, done.stderr.strip()) == (130, b"")


@pytest.mark.parametrize("name", ["sheet.png", "sheet.jpg", "sheet.webp"])
@pytest.mark.parametrize("classes", [[""], ["cat/", "dog/"]])
def test_a_sheet_among_the_pictures_is_no_row(run, tmp_path, tmp_path_factory, name, classes):
    for number, image in enumerate(IMAGES):
        (tmp_path / classes[number % len(classes)]).mkdir(exist_ok=True)
        Image.fromarray(image).save(f"{classes[number % len(classes)]}{number}.png")
    ids = list(bl.open(".").ids)
    for count in (3, 5, 5):
        run("show", ".", "-o", f"{classes[0]}{name}", "-n", count)
        assert list(bl.open(".").ids) == ids
    assert len(list(tmp_path.rglob(".*"))) == 1
    assert len(bl.open(shutil.make_archive(tmp_path_factory.mktemp("packed") / "all", "zip", tmp_path))) == len(ids)
    Image.fromarray(IMAGES[0]).save(f"{classes[0]}{name}")
    assert len(bl.open(".")) == len(ids) + 1


@pytest.mark.posix("a POSIX shell")
def test_a_failed_write_leaves_the_old_sheet(run, digits, tmp_path):
    run("show", digits, "-o", "sheet.png", "-n", 1)
    before = {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()}
    command = [*COMMAND, "show", digits, "-o", "sheet.png"]
    done = subprocess.run(["sh", "-c", 'ulimit -f 1; exec "$@"', "sh", *command], capture_output=True, text=True)
    assert done.returncode == 1 and "sheet.png cannot be written" in done.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()} == before


@pytest.mark.parametrize(("closing", "path", "status"), [(">&-", "", 0), ("2>&-", "", 0), (">&- 2>&-", "absent", 1)])
@pytest.mark.posix("a POSIX shell")
def test_closed_output_streams(digits, closing, path, status):
    done = subprocess.run(["sh", "-c", f'"$@" {closing}', "sh", *COMMAND, "info", digits / path], capture_output=True)
    assert (done.returncode, done.stderr) == (status, b"")


def test_info_says_which_layout_it_found_and_why(run, tmp_path):
    bl.export(bl.Dataset({"x": np.arange(4)}), tmp_path / "repo" / "data", "parquet")
    (tmp_path / "repo/README.md").write_text(
        "---\nconfigs:\n- config_name: default\n  data_files:\n  - split: train\n    path: data/*.parquet\n---\n"
    )
    report, printed = json.loads(run("info", "repo", "--json")), run("info", "repo")
    assert "README.md" in report["reason"] and report["unexplained"] == []
    assert f"layout {report['layout']}" in printed and report["reason"] in printed


def test_check_fails_where_a_file_is_left_unexplained(run, digits):
    assert "all are good" in run("check", digits)
    (digits / "more.dat").write_bytes(bytes(range(1, 200)))
    assert "more.dat could be data" in run("check", digits, status=1)
    assert "more.dat" in run("info", digits)


@pytest.mark.parametrize("is_packed", [False, True])
def test_check_finds_a_picture_that_was_copied_into_an_export(is_packed, run, tmp_path):
    def source():
        return shutil.make_archive(out, "zip", out) if is_packed else out

    ds = bl.Dataset({"image": IMAGES, "label": np.arange(12) % 2})
    out = bl.export({"train": ds, "test": ds[:2]}, tmp_path / "out")
    assert "all are good" in run("check", source())
    shutil.copy(out / "train/0/00000.png", out / "train/0/mine.png")
    printed = run("check", source(), status=1)
    assert "train/0/mine.png is in no row" in printed
    assert "found 1 problem" in printed


def test_stats_and_bench_take_annotated_pictures(run, tmp_path):
    for folder in ("images", "labels"):
        (tmp_path / "d" / folder / "train").mkdir(parents=True)
    for number, labels in enumerate([[0, 1, 1], [1], []]):
        Image.new("RGB", (9 + number, 8)).save(tmp_path / f"d/images/train/{number}.png")
        (tmp_path / f"d/labels/train/{number}.txt").write_text("".join(f"{n} 0.5 0.5 0.2 0.2\n" for n in labels))
    (tmp_path / "d/data.yaml").write_text("train: images/train\nnames: [cat, dog]\n")
    labels = json.loads(run("stats", "d", "--json"))["splits"][0]["fields"]["labels"]
    assert [(entry["name"], entry["count"]) for entry in labels["classes"]] == [("cat", 1), ("dog", 3)]
    assert "mean" not in labels
    assert "75.0%" in run("stats", "d")
    assert "Resize" in run("bench", "d", "--seconds", 0)

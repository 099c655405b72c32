"""The viewer's server: who may ask, what it answers, and how it starts and stops."""

import inspect
import io
import queue
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.parse
import webbrowser

import numpy as np
import pytest
import soundfile
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import batchline as bl
from batchline.cli.view import view
from batchline.viewer.api import ViewerApi
from batchline.viewer.search import RowFilter, RowSearch

SMALL = bl.Dataset({"image": np.arange(48, dtype=np.uint8).reshape(3, 4, 4), "label": [0, 1, 1]})
PATHS = ["/", "/main.js", "/frame.css", "/api/media", "/api/problem_ids", *(f"/api/{q}" for q in ViewerApi.QUESTIONS)]


def test_every_address_needs_the_token_and_a_loopback_name(serve):
    client, other = serve(SMALL), serve(SMALL)
    for path in PATHS:
        for token in "", "é", client.token[:-1], other.token:
            assert client.get(path, token=token)[0] == 403
        for host in "example.test", "127.0.0.1.example.test", "localhost.example.test:80", "":
            assert client.get(path, {"Host": host})[0] == 403
    assert client.get("/", {"Host": "localhost:9000"})[0] == 200
    assert client.origin.startswith("http://127.0.0.1:")


def test_it_serves_no_paths_and_takes_no_writes(serve):
    client = serve(SMALL)
    for path in "/routes.py", "/../routes.py", "/..%2Froutes.py", "/index.html", "/api/_split", "/api/media/x":
        assert client.get(path)[0] == 404
    assert {client.get("/api/row", method=method)[0] for method in ("POST", "PUT", "DELETE")} == {405}
    assert "default-src 'self'" in client.get("/")[1]["Content-Security-Policy"]


@pytest.mark.parametrize(
    ("question", "query", "cause"),
    [
        ("row", {"row": 3}, "no row 3"),
        ("row", {"row": -1}, "whole numbers from 0"),
        ("row", {"key": 1 << 70}, "whole numbers"),
        ("cards", {"start": "__import__('os')"}, "whole numbers"),
        ("classes", {"by": "image"}, "Unknown class field"),
        ("split", {"split": "../x"}, "Unknown split"),
        ("media", {"field": "image"}, "neither sound nor video"),
        ("problem_ids", {"group": "x"}, "Unknown list"),
    ],
)
def test_a_bad_question_gets_its_cause(serve, question, query, cause):
    status, _, body = serve(SMALL).get(f"/api/{question}", **query)
    assert status == 400 and cause in body.decode()


def test_the_browser_gets_a_ticket_that_works_once(monkeypatch, client_of):
    opened = queue.Queue()
    monkeypatch.setattr(webbrowser, "open", opened.put)
    with bl.view(SMALL, browser=True, block=False) as viewer:
        client, address = client_of(viewer.url), opened.get()
        assert client.token not in address
        statuses = [client.get("/", token="", ticket=address.partition("ticket=")[2])[0] for _ in range(2)]
    assert statuses == [200, 403]


def test_a_notebook_shows_the_page_and_goes_on(monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel", None)
    monkeypatch.setattr(webbrowser, "open", pytest.fail)
    with bl.view(SMALL) as viewer:
        assert f'src="{viewer.url}"' in viewer._repr_html_()


def test_a_busy_port_and_other_mistakes():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(bl.Error, match="cannot be used"):
        bl.view(SMALL, port=taken.getsockname()[1])
    with pytest.raises(bl.Error, match="up to 65535"):
        bl.view(SMALL, port=70_000)
    with pytest.raises(bl.Error, match=r"as bl\.open gives"):
        bl.view("photos/")


def test_a_cell_that_is_run_again_takes_its_port_back(client_of):
    with bl.view(SMALL, browser=False, block=False) as first:
        port = urllib.parse.urlsplit(first.url).port
        with bl.view(SMALL[:1], port=port, browser=False, block=False) as second:
            first.close()
            assert client_of(second.url).ask("overview")["splits"] == [{"name": "", "rows": 1}]
            assert client_of(first.url).get("/")[0] == 403


def test_a_request_that_is_too_long_leaves_no_traceback(serve, caplog):
    assert serve(SMALL).get("/api/count", q="x" * 9000)[0] == 400
    assert not [record for record in caplog.records if record.exc_info]


def test_a_file_is_found_by_its_whole_name():
    search = RowSearch(bl.Dataset(SMALL.columns, ids=["cat/12", "cat/123", "dog/12.jpg.rf"]))
    assert list(search.rows(RowFilter("12.JPG"))) == [0, 2]


def test_the_card_of_a_pair_says_whether_it_is_a_negative(serve):
    pairs = bl.pair(SMALL, SMALL.rename(image="other"), negatives=0.5, redraw=False)[[0, 1, 2]]
    notes = [card["note"] for card in serve(pairs).ask("cards", count=3)]
    assert notes == [f"#{row}, {'same' if same else 'not same'}" for row, same in enumerate(pairs["same"])]


def test_ids_that_are_numbers(serve):
    client = serve(bl.Dataset(SMALL.columns, ids=[10, 20, 30]).select("image"))
    assert all("pictures" in card for card in client.ask("cards", count=3))
    assert client.ask("row", row=1)["id"] == "20" and client.ask("count", q="30", row=2) == {"count": 1, "place": 0}


@pytest.mark.parametrize(("dtype", "shown_as"), [(np.uint8, "pictures"), (np.int32, "cells")])
def test_tokens_of_a_square_length_are_no_picture(serve, dtype, shown_as):
    assert shown_as in serve(bl.Dataset({"x": np.ones((1, 1024), dtype)})).ask("cards", count=1)[0]


def test_sound_is_served_exactly_and_in_ranges(serve, tmp_path, monkeypatch):
    monkeypatch.setattr("batchline.viewer.routes.PART_BYTES", 300)
    samples = np.random.default_rng(0).integers(-3000, 3000, (500, 2), np.int16)
    soundfile.write(tmp_path / "a.flac", samples, 22_050)
    client = serve(bl.open(tmp_path))
    whole = client.get("/api/media", field="audio")[2]
    heard, rate = soundfile.read(io.BytesIO(whole), dtype="int16")
    assert rate == 22_050 and np.array_equal(heard, samples)
    for wanted, part in [("10-19", whole[10:20]), ("2000-", whole[2000:]), ("-5", whole[-5:])]:
        assert client.get("/api/media", {"Range": f"bytes={wanted}"}, field="audio")[::2] == (206, part)
    assert client.get("/api/media", {"Range": "bytes=0-"}, field="audio")[::2] == (206, whole[:300])
    assert client.get("/api/media", {"Range": "bytes=9999-"}, field="audio")[0] == 416


def test_a_clip_is_played_with_its_normalisation_undone(serve):
    av = pytest.importorskip("av")
    videos = np.broadcast_to(np.uint8([200, 100, 30]), (1, 9, 17, 33, 3))
    ds = bl.Dataset({"video": videos}).map(video=[bl.VideoClip(4), bl.Normalize(0.5, 0.2), bl.ChannelsFirst()])
    with av.open(io.BytesIO(serve(ds).get("/api/media", field="video", key=1)[2])) as container:
        frames = np.array([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])
    assert len(frames) == 4 and np.allclose(frames, [200, 100, 30], atol=4)


def test_a_failing_function_spoils_only_its_own_draws(serve):
    def fussy(image):
        return image if image[0, 0] != 16 else 1 / 0

    cards = serve(SMALL.map(image=bl.Apply(fussy, pure=True))).ask("cards", count=3, keys=1)
    assert ["division by zero" in card["draws"][0].get("error", "") for card in cards] == [False, True, False]
    assert all("pictures" in card for card in cards)


def test_a_bad_row_still_shows_its_other_fields(serve, tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "0.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    row = serve(bl.open(tmp_path)).ask("row", row=1)
    assert "cut short" in row["error"] and [field["text"] for field in row["fields"]] == [None, "b"]
    assert row["fields"][0]["files"][0].endswith("0.png")


class Endless(bl.Column):
    """So many labels that no pass over them ends."""

    field = bl.Field("class", np.dtype(np.int64))

    def __init__(self):
        self.is_read = threading.Event()

    def __len__(self):
        return 10_000_000

    def read(self, rows, keys):
        self.is_read.set()
        time.sleep(len(rows) / 100)
        return rows % 2


def start_asking(url, question):
    """A connection that has sent a question about the labels, and waits."""
    address = urllib.parse.urlsplit(url)
    page = socket.create_connection((address.hostname, address.port))
    page.sendall(f"GET /api/{question}?by=label&{address.query} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    return page


def test_requests_that_were_given_up_hold_up_no_others(serve):
    client = serve(bl.Dataset({"label": (labels := Endless())}))
    with start_asking(client.url, "classes"):
        labels.is_read.wait()
        for _ in range(40):  # more than there are threads
            with start_asking(client.url, "classes"):
                assert client.get("/main.js")[0] == 200
            assert client.ask("overview")["splits"][0]["rows"] == len(labels)


def test_a_program_ends_while_its_page_is_counting():
    program = f"""
import socket, threading, time, urllib.parse, numpy as np, batchline as bl
{inspect.getsource(Endless)}
{inspect.getsource(start_asking)}
page = start_asking(bl.view(bl.Dataset(dict(label=(labels := Endless()))), browser=False, block=False).url, "classes")
labels.is_read.wait()
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=300)
    assert run.returncode == 0 and "Traceback" not in run.stderr


@pytest.mark.parametrize("question", ["classes", "problems"])
def test_closing_ends_the_work(question):
    labels, before = Endless(), set(threading.enumerate())
    viewer = bl.view(bl.Dataset({"label": labels}), browser=False, block=False)
    with start_asking(viewer.url, question), viewer:
        labels.is_read.wait()
    names = [thread.name for thread in set(threading.enumerate()) - before]
    assert not [name for name in names if name.startswith(("asyncio", "batchline view", "batchline problems"))]


@given(st.lists(st.tuples(st.lists(st.integers(0, 3)), st.text("aAbé", max_size=3)), min_size=1), st.data())
def test_search_agrees_with_a_loop(rows, data):
    class Labels(bl.Column):
        field = bl.Field("class", np.dtype(np.int64), (None,), classes=list("wxyz"))

        def __len__(self):
            return len(rows)

        def read(self, wanted, keys):
            return [np.array(rows[row][0], np.int64) for row in wanted]

    search = RowSearch(bl.Dataset({"labels": Labels(), "text": [text for _, text in rows]}))
    text, labels = data.draw(st.text("aBÉ", max_size=2)), tuple(data.draw(st.sets(st.integers(0, 3))))
    assert list(search.rows(RowFilter(text, "labels", labels))) == [
        row for row, own in enumerate(rows) if text.lower() in own[1].lower() and (not labels or {*labels} & {*own[0]})
    ]
    assert [own["rows"] for own in search.balance("labels")] == [sum(n in own for own, _ in rows) for n in range(4)]


@pytest.mark.skipif(sys.platform == "win32", reason="a child cannot be sent Ctrl-C alone")
def test_the_command(tmp_path, client_of):
    np.save(tmp_path / "images.npy", np.asarray(SMALL["image"]))
    (tmp_path / "train.py").write_text("print('noise')\nprepare = lambda ds: ds[1:]", "utf-8")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = CliRunner().invoke(view, [str(tmp_path / "images.npy"), "--port", str(taken.getsockname()[1])])
    assert "cannot be used" in str(refused.exception)
    words = ["view", "images.npy", "--no-browser", "--op", "Invert()", "--pipeline", "train.py:prepare"]
    start = "import signal, batchline.cli.main as cli; signal.signal(2, signal.default_int_handler); cli.main()"
    with subprocess.Popen(
        [sys.executable, "-c", start, *words], cwd=tmp_path, stdout=subprocess.PIPE, text=True
    ) as run:
        try:
            client = client_of(run.stdout.readline().strip())
            assert client.ask("overview") == {"title": "images.npy", "splits": [{"name": "", "rows": 2}]}
            assert list(client.ask("split")["pipeline"]["ops"].values()) == [["Invert()"]]
            run.send_signal(signal.SIGINT)
            assert run.wait() == 0
        finally:
            run.kill()

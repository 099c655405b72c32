"""Credentials reach the workers that need them, and no pickle that could be kept."""

import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from operator import getitem

import numpy as np
import pytest

import batchline as bl
from batchline.opening.recipe import credentials_to_send
from batchline.storage.remote.urls import Address
from tests.storage.remote.sites import npy, serving

pytest.importorskip("aiohttp")

LOAD = """
import pickle, sys
for pickled in pickle.load(sys.stdin.buffer):
    try:
        print(pickle.loads(pickled)[-1][1]["data"])
    except Exception as error:
        print(repr(error))
"""


@pytest.fixture
def private():
    """The URL and storage options of a file for each kind of credentials. One new process tries them all."""
    with serving() as logins, serving() as signed, serving() as keyed:
        logins.login, signed.query, keyed.query = "ann:hush", "part=1&sv=1&se=hush&sig=hush", "part=1&api_key=hush"
        for site in (logins, signed, keyed):
            site.files.update(dict.fromkeys(["x.npy", "y.npy"], npy([4, 5])))
        yield [
            (f"{logins.url}/x.npy".replace("://", "://ann:hush@"), None),
            (f"{logins.url}/y.npy", {"headers": {"Authorization": "Basic YW5uOmh1c2g=", "User-Agent": "tests"}}),
            *((f"{site.url}/x.npy?{site.query}", None) for site in (signed, keyed)),
        ]


def opened(private):
    return [bl.open(url, storage_options=options) for url, options in private]


def in_new_process(*values, first=""):
    """For each list, the second value of the dataset at its end, or the error."""
    command, pickles = [sys.executable, "-c", first + LOAD], pickle.dumps(list(map(pickle.dumps, values)))
    return subprocess.check_output(command, input=pickles, timeout=120).splitlines()


def is_clean(data):
    return b"hush" not in data and b"YW5uOmh1c2g" not in data


def test_pickles_and_exports_hold_none(private, tmp_path):
    for number, ds in enumerate(opened(private)):
        views = [ds, ds[::-1], ds["data"], ds.ids, bl.concat([ds, ds]), ds.map(data=np.negative), ds.cache()]
        assert is_clean(pickle.dumps(views))
        assert pickle.loads(pickle.dumps(ds))[1]["data"] == 5
        written = [path.read_bytes() for path in bl.export(ds, tmp_path / str(number), to="parquet").iterdir()]
        assert written and all(map(is_clean, written))


def test_another_program_is_told_how_to_give_them(private):
    values = [[ds] for ds in opened(private)]
    refusals = in_new_process(*values)
    assert len(refusals) == 4 and all(map(is_clean, refusals))
    assert all(b"opened with credentials, which a pickle does not hold" in refusal for refusal in refusals)
    first = f"import batchline; [batchline.open(url, storage_options=options) for url, options in {private}]"
    assert in_new_process(*values, first=first) == [b"5"] * 4


def test_workers_get_them(private):
    datasets = opened(private)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert [pool.submit(getitem, ds, 1).result()["data"] for ds in datasets] == [5] * 4
    assert in_new_process(*([credentials_to_send(ds), ds] for ds in datasets)) == [b"5"] * 4


def test_another_program_finds_a_password_in_netrc(site, netrc):
    site.files["x.npy"], site.login = npy([4, 5]), "ann:hush"
    ds = bl.open(f"{site.url}/x.npy".replace("://", "://ann:hush@"))
    netrc.write_text("machine 127.0.0.1 login ann password hush")
    assert in_new_process([ds]) == [b"5"]


def test_a_query_that_is_no_secret_stays(site):
    site.files["x.npy?author=ann&skip=3"] = npy([4, 5])
    assert in_new_process([bl.open(f"{site.url}/x.npy?author=ann&skip=3")]) == [b"5"]


@pytest.mark.parametrize("name", ["SSECustomerKey", "subscriptionKey"])
def test_a_key_that_is_named_in_camel_case(site, name):
    site.files["x.npy"] = npy([4, 5])
    ds = bl.open(f"{site.url}/x.npy", storage_options={"headers": {name: "hunter2"}})
    assert b"hunter2" not in pickle.dumps(ds)


@pytest.mark.parametrize("login", ["", "ann:a/b@"])
@pytest.mark.parametrize("host", ["[::1]", "[::1]:8000", "localhost:8000"])
def test_an_at_sign_in_a_path_does_not_name_another_host(login, host):
    address = Address.parse(f"http://{login}{host}/" + ("logo.png" if login else "logo@2x.png"))
    assert (address.host, address.login) == (host, login[:-1])


def test_a_password_with_a_question_mark(site):
    site.files["x.npy"], site.login = npy([4, 5]), "ann:hush?more"
    url = site.url.replace("://", "://ann:hush?more@")
    ds = bl.open(f"{url}/x.npy")
    assert len(ds) == 2 and is_clean(pickle.dumps(ds))
    with pytest.raises(bl.Error, match="does not exist") as caught:
        bl.open(f"{url}/absent.npy")
    assert is_clean(str(caught.value).encode())

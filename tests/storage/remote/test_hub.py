"""hf:// through huggingface_hub, against a stand-in for the Hub's API."""

import hashlib
import pickle
import re
from urllib.parse import quote

import numpy as np
import pytest

import batchline as bl
from batchline.storage import records
from tests.formats.tables.table_makers import png
from tests.storage.remote.sites import (
    ROWS,
    Handler,
    bound_to_a_third,
    epoch_cost,
    has_pictures,
    noise,
    npy,
    serving,
    shard,
)

pytest.importorskip("huggingface_hub")

REPO, TOKEN = "hf://datasets/owner/name", "hf_hush"
PAGE = 150  # entries of a listing


class Hub(Handler):
    """`site.files` is the main branch. `site.branches` has the others, and `site.commits` all that were named."""

    def serve(self, site, path, query):
        has_token = self.headers["Authorization"] == f"Bearer {TOKEN}"
        if match := re.fullmatch(r"cdn/(\w+)/(.*)", path):
            return self.send_file(site, match[2], site.commits[match[1]][match[2]])
        if "datasets/owner/name" not in path or (site.access == "private" and not has_token):
            return self.reply(401, {"error": "Invalid username or password."}, {"X-Error-Code": "RepoNotFound"})
        if match := re.fullmatch(r"api/datasets/owner/name(?:/revision/(.*))?", path):
            if (files := {"main": site.files, **site.branches}.get(match[1] or "main")) is None:
                return self.reply(404, {"error": "Invalid rev id"}, {"X-Error-Code": "RevisionNotFound"})
            commit = hashlib.sha1(repr(files).encode()).hexdigest()
            site.commits[commit] = dict(files)
            return self.reply(200, {"id": "owner/name", "sha": commit})
        if match := re.fullmatch(r"api/datasets/owner/name/tree/(\w+)/?(.*)", path):
            return self.send_tree(site.commits[match[1]], match[2] and f"{match[2]}/", query)
        match = re.fullmatch(r"datasets/owner/name/resolve/(\w+)/(.*)", path)
        if site.access == "gated" and not has_token:
            return self.reply(401, {"error": "Access to dataset is restricted."}, {"X-Error-Code": "GatedRepo"})
        return self.reply(302, b"", {"Location": f"/cdn/{match[1]}/{quote(match[2])}"})

    def send_tree(self, files, folder, query):
        names = {name.rsplit("/", up)[0] for name in files for up in range(name.count("/") + 1)}
        is_deep = "recursive=true" in query.lower()
        names = sorted(
            name for name in names if name.startswith(folder) and (is_deep or "/" not in name[len(folder) :])
        )
        if not names:
            return self.reply(404, {"error": "Entry not found"}, {"X-Error-Code": "EntryNotFound"})
        start = int(query.partition("cursor=")[2] or 0)
        entries = [
            {"type": "file", "path": name, "size": len(files[name]), "oid": hashlib.sha1(files[name]).hexdigest()}
            if name in files
            else {"type": "directory", "path": name, "oid": "0" * 40}
            for name in names[start : start + PAGE]
        ]
        link = f'<{self.server.url}{self.path.partition("&cursor")[0]}&cursor={start + PAGE}>; rel="next"'
        return self.reply(200, entries, {"Link": link} if start + PAGE < len(names) else {})


@pytest.fixture
def hub():
    with serving(Hub) as site:
        site.access, site.commits, site.branches = "public", {}, {}
        site.files.update({f"data/test-{number}.parquet": shard(number) for number in range(2)})
        site.files.update({"data/train-0.parquet": shard(2), "README.md": b"# Pictures", ".gitattributes": b""})
        site.open = lambda url, token=False, **more: bl.open(
            url, storage_options={"endpoint": site.url, "token": token}, **more
        )
        yield site


def api_calls(hub):
    return sum(target.startswith("/api/") for _, target in hub.requests)


@pytest.mark.parametrize("ending", ["", "/", "/data", "/data/", "/data/test-*.parquet", "/*/test-{0..1}.par*", "@main"])
def test_repos_folders_and_globs(hub, ending):
    ds = hub.open(REPO + ending, split="test")
    assert has_pictures(ds, range(2 * ROWS)) and api_calls(hub) <= 3


@pytest.mark.parametrize("revision", ["v1", "refs/convert/parquet", "refs%2Fconvert%2Fparquet", "refs/pr/3"])
@pytest.mark.parametrize("ending", ["", "/data/", "/data/test-0.parquet"])
def test_revisions(hub, revision, ending):
    hub.branches[revision.replace("%2F", "/")] = {"data/test-0.parquet": shard(5)}
    assert has_pictures(hub.open(f"{REPO}@{revision}{ending}"), range(5 * ROWS, 6 * ROWS))


def test_a_new_commit_is_seen_by_the_next_open_and_not_by_a_dataset_in_use(hub):
    in_use, values = hub.open(f"{REPO}/data/", split="test"), np.zeros(10_000, np.int64)
    hub.files["data/test-1.parquet"] = shard(7)
    for values[-1] in (1, 2):
        hub.files["more/x.npy"] = npy(values)
        assert hub.open(f"{REPO}/more/x.npy")[-1]["data"] == values[-1]
    assert has_pictures(in_use, range(2 * ROWS))
    with pytest.raises(bl.Error, match="has changed since"):
        pickle.loads(pickle.dumps(in_use))
    hub.files["README.md"] = b"# Other words"
    assert hub.open(f"{REPO}/more/x.npy")[-1]["data"] == 2 and hub.fetched["more/x.npy"] == 2


def test_many_files_take_few_api_calls(hub):
    hub.files.update({f"many/{number:02}.npy": npy([number]) for number in range(30)})
    assert hub.open(f"{REPO}/many/{{00..29}}.npy")["data"][:].tolist() == list(range(30)) and api_calls(hub) == 2
    hub.requests.clear()
    hub.files.update({f"pets/{'ab'[number % 2]}/{number:03}.png": png(number % 2) for number in range(200)})
    pets = hub.open(f"{REPO}/pets/")
    assert len(pets) == 200 and has_pictures(pets[[0, -1]], [0, 1]) and api_calls(hub) == 3


@pytest.mark.parametrize("access", ["gated", "private"])
def test_a_closed_repo_names_the_token_and_is_not_asked_again(hub, access):
    hub.access, url = access, f"{REPO}/data/test-0.parquet"
    with pytest.raises(bl.Error, match=f"{access}.*HF_TOKEN") as caught:
        hub.open(url, token="hf_wrong")
    assert "hf_wrong" not in str(caught.value) and len(hub.requests) == len(set(hub.requests))
    ds = hub.open(url, token=TOKEN)
    assert has_pictures(pickle.loads(pickled := pickle.dumps(ds)), range(ROWS)) and b"hush" not in pickled


def test_rows_that_need_a_token_are_not_skipped(hub):
    hub.files.update({f"pets/{name}/0.png": png(0) for name in "ab"})
    loader = bl.Loader(hub.open(f"{REPO}/pets/"), 2, on_error="skip")
    hub.access = "gated"
    with pytest.raises(bl.Error, match="gated") as caught:
        list(loader)
    assert not isinstance(caught.value, bl.RecordError)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        (f"{REPO}/dta/", "dta/ does not exist"),
        (f"{REPO}/dta/x.parquet", "x.parquet does not exist"),
        (f"{REPO}@v9/data/", "The revision in"),
        ("hf://datasets/owner/other", "private or does not exist"),
        ("hf://datasets/mnist", "hf://datasets/OWNER/NAME"),
    ],
)
def test_mistyped_urls(hub, url, message):
    with pytest.raises(bl.Error, match=message):
        hub.open(url)


def test_a_rate_limit_is_waited_out(hub):
    refusals = iter([(429, {"Retry-After": "1"})] * 3)
    hub.answer = lambda path: next(refusals, None)
    assert has_pictures(hub.open(f"{REPO}/data/test-0.parquet"), range(ROWS))


def test_ranges_go_straight_to_the_file_until_its_address_expires(hub, monkeypatch):
    hub.files = {"x.npy": npy(pixels := noise(64))}
    bound_to_a_third(hub, monkeypatch)
    monkeypatch.setattr(records, "RESIDENT_BYTES", 0)
    ds = hub.open(f"{REPO}/x.npy")
    assert epoch_cost(hub, ds, pixels, shuffle=True) < 1.05 and not hub.fetched
    assert sum("/resolve/" in target for _, target in hub.requests) == 1
    refusals = iter([(403,)])
    hub.answer, hub.files["x.npy"] = lambda path: next(refusals, None), npy(~pixels)
    (column,) = ds.columns.values()
    assert np.array_equal(column[[9, 3]], pixels[[9, 3]])
    assert sum("/resolve/" in target for _, target in hub.requests) == 2

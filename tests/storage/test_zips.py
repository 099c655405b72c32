"""Zip archives, against what `zipfile` reads from them."""

import io
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import batchline as bl
from batchline.storage import cache
from batchline.storage.files import DiskFile
from batchline.storage.paths import Paths, pack
from batchline.storage.zips import Zip
from tests.opening.conftest import Maker

NAMES = st.lists(st.text("abé猫 P", min_size=1, max_size=4), min_size=1, max_size=3).map("/".join)
CONTENTS = st.tuples(st.binary(max_size=40), st.integers(1, 200)).map(lambda pair: pair[0] * pair[1])
METHODS = st.sampled_from([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])


class Pipe(io.BytesIO):
    """What is written here has its sizes after the data."""

    def seek(self, *_):
        raise OSError


@given(st.dictionaries(NAMES, st.tuples(CONTENTS, METHODS), min_size=1), st.booleans(), st.booleans(), st.booleans())
def test_members_are_those_that_zipfile_reads(tmp_path_factory, members, is_piped, is_wide, has_comments):
    out = Pipe() if is_piped else io.BytesIO()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 50 if is_wide else zipfile.ZIP64_LIMIT)
        with zipfile.ZipFile(out, "w") as archive:
            archive.comment = b"a comment" * has_comments
            archive.writestr("folder/", b"")
            for name, (content, method) in members.items():
                entry = zipfile.ZipInfo(name)
                entry.comment, entry.extra = b"PK\1\2" * has_comments, (b"\xfe\xca\xd0\7" + bytes(2000)) * has_comments
                entry.compress_type = method
                with archive.open(entry, "w", force_zip64=is_wide) as file:
                    file.write(content)
    (path := tmp_path_factory.mktemp("zip") / "a.zip").write_bytes(out.getvalue())
    with zipfile.ZipFile(path) as oracle:
        wanted = [oracle.read(name) for name in members]
    ours = Zip(DiskFile(path))
    blobs, rows = ours.blobs(Paths(pack(members))), np.arange(len(members))
    assert list(ours.numbers) == sorted(members)
    assert list(map(bytes, blobs.fetch(rows))) == [ours.file(name).read() for name in members] == wanted
    assert list(map(bytes, blobs.fetch(rows, 7))) == [content[:7] for content in wanted]


def test_a_batch_unpacks_only_its_own_members(tmp_path):
    make = Maker(tmp_path)
    files = {f"{number % 2}/{number}.png": make.png(number) + bytes(100_000) for number in range(50)}
    batch = bl.Loader(bl.open(make.file("a.zip", make.zip(files))), 4).peek()
    np.testing.assert_array_equal(batch["image"][0], make.pixels(0))
    assert sum(entry.size for entry in cache.entries()) < 100_000


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_no_cut_or_changed_byte_gives_other_rows(tmp_path, method):
    files = {"cat/a": b"first" * 9, "dog/b": b"second"}
    whole = Maker.zip(files, method)
    changed = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(len(whole))]
    refused = 0
    for number, content in enumerate([*changed, *(whole[:size] for size in range(len(whole)))]):
        (path := tmp_path / str(number)).write_bytes(content)
        try:
            archive = Zip(DiskFile(path))
            blobs = archive.blobs(Paths(pack(archive.numbers)))
            assert dict(zip(archive.numbers, map(bytes, blobs.fetch(np.arange(len(blobs)))), strict=True)) == files
        except bl.Error:
            refused += 1
    assert refused > len(whole)


@pytest.mark.parametrize("has_room", [True, False])
def test_epochs_go_on_from_a_copy_in_which_only_a_damaged_member_fails(tmp_path, monkeypatch, has_room):
    files = {f"{number:03}": b"member %d " % number * 9 for number in range(300)}
    content = bytearray(Maker.zip(files))
    content[40] ^= 0xFF
    (tmp_path / "a.zip").write_bytes(content)
    blobs = Zip(DiskFile(tmp_path / "a.zip")).blobs(Paths(pack(names := [*files, "007"])))
    if not has_room:
        monkeypatch.setattr("shutil.disk_usage", lambda _: (1, 0, 9))
    for seed in range(6):
        rows = 1 + np.random.default_rng(seed).permutation(300)
        assert list(map(bytes, blobs.fetch(rows))) == [files[names[row]] for row in rows]
        with pytest.raises(bl.RecordError, match=r"a\.zip/000 is damaged"):
            blobs.fetch(np.arange(2))
    copies = [entry.size for entry in cache.entries() if entry.kind == "unzipped"]
    assert copies == [sum(map(len, files.values()))] * has_room

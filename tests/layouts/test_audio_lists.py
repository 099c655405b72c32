import json
import pickle

import numpy as np
import pytest

import batchline as bl
from tests.layouts.sounds import AWKWARD, RATE, clip, every_form, inside, numbers, texts, unexplained, write


def kaldi(*rows):
    return {
        "wav.scp": "".join(f"u{n} audio/{n}.wav\n" for n in rows),
        "text": "".join(f"u{n}\t{AWKWARD[n]}\n" for n in reversed(rows)),
        "utt2spk": "".join(f"u{n} 0{n // 2}\n" for n in rows),
        "spk2utt": "",
    }


CLIPS = {f"audio/{n}.wav": clip(n) for n in range(8)}


def test_a_kaldi_folder(tmp_path):
    forms = every_form(tmp_path, "corpus/", kaldi(*range(8)) | CLIPS)
    for source in (*forms, forms[0] / "wav.scp"):
        ds = bl.open(source)
        assert (list(ds["text"]), numbers(ds), ds[2]["speaker"], ds.ids[2]) == (AWKWARD, [*range(8)], "01", "u2")
        assert (bl.splits(source), unexplained(source)) == ([], [])


def test_a_kaldi_recipe(tmp_path):
    parts = {"train": (0, 1, 2), "dev": (3,), "eval": (4, 5)}
    files = {path: each for name, rows in parts.items() for path, each in inside(f"data/{name}/", kaldi(*rows)).items()}
    forms = every_form(tmp_path, "s5/", files | CLIPS)
    for source in (*forms, forms[0] / "data"):
        assert {name: tuple(numbers(bl.open(source, split=name))) for name in bl.splits(source)} == parts
    assert numbers(pickle.loads(pickle.dumps(bl.open(forms[0] / "data/eval")))) == [4, 5]


def test_kaldi_paths_that_leave_the_folder_open_no_archive_on_their_way(tmp_path):
    write(tmp_path, {"far/1.wav": clip(1), "far/other.zip": b"PK\3\4 cut"})
    write(tmp_path, {"lists/wav.scp": f"a {tmp_path}/far/1.wav\nb ../far/1.wav\n"})
    assert numbers(bl.open(tmp_path / "lists")) == [1, 1]


def test_kaldi_segments(tmp_path):
    segments = "u1 r 0.5 0.75\nu0 r 0 0.25\nu2 r 0.75 -1\nu3 r 0.75 1.2\nu4 r 0.75 3\n"
    ds = bl.open(
        write(tmp_path, kaldi(*range(5)) | {"wav.scp": "r r.wav", "segments": segments, "r.wav": clip(0, frames=RATE)})
    )
    assert (numbers(ds[:4]), [len(ds[row]["audio"]) for row in range(4)]) == ([8000, 0, 12000, 12000], [4000] * 4)
    assert list(ds["text"])[:2] == [AWKWARD[1], AWKWARD[0]]
    with pytest.raises(bl.RecordError, match="no span"):
        ds[4]


@pytest.mark.parametrize(
    "entry",
    [
        "flac -c -d -s a.flac |",
        "/opt/sph2pipe_v2.5/sph2pipe -f wav -p a.flac|",
        "sox  'a b.flac' -t wav -b 16 - |",
        'ffmpeg -v 8 -i "a b.flac" -f wav -acodec pcm_s16le - |',
        "cat a.flac |",
        "a b.flac",
    ],
)
def test_a_command_that_only_converts_stands_for_its_file(tmp_path, entry):
    write(tmp_path, {"wav.scp": f"u {entry}\n", "a.flac": clip(5, "FLAC"), "a b.flac": clip(5, "FLAC")})
    assert numbers(bl.open(tmp_path)) == [5]


@pytest.mark.parametrize(
    "entry",
    [
        "sox a.wav -t wav - speed 0.9 |",
        "sox a.wav -r 8000 -t wav - |",
        "sox a.wav a.wav -t wav - |",
        "sph2pipe -f wav -p -c 2 a.wav |",
        "ffmpeg -ss 1 -i a.wav -f wav - |",
        "cat a.wav | sox -t wav - -t wav - vol 2 |",
        "touch {mark} |",
        "wav.1.ark:17",
    ],
)
def test_any_other_command_is_named_and_not_run(tmp_path, entry):
    entry = entry.format(mark=(tmp_path / "ran").as_posix())
    with pytest.raises(bl.Error, match="'u7'") as caught:
        bl.open(write(tmp_path, {"wav.scp": f"u7 {entry}\n", "a.wav": clip(0)}))
    assert entry in str(caught.value)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"text": "u0 A\n"}, r"'u1' is in .*wav.scp and not in .*text"),
        ({"utt2spk": "u0 a\nu1 a\nu2 a\n"}, r"'u2' is in .*utt2spk and not in"),
        ({"text": "u0 A\nu1 B\nu0 C\n"}, "names u0 twice"),
        ({"segments": "u0 lost 0 1\n"}, "lost 0 1"),
        ({"segments": "u0 u0 0 1 2\n"}, "u0 0 1 2"),
        ({"wav.scp": "u0 a.wma\n"}, "wma format"),
        ({"wav.scp": "u0 elsewhere/a.wav\n"}, "elsewhere/a.wav"),
    ],
)
def test_inconsistent_kaldi_lists_raise(tmp_path, change, message):
    with pytest.raises(bl.Error, match=message):
        bl.open(write(tmp_path, kaldi(0, 1) | CLIPS | change))


def manifest(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def test_nemo_offsets_cut_the_clips(tmp_path):
    rows = [
        {"audio_filepath": "wavs/long.wav", "offset": n / 8, "duration": 0.125, "text": text}
        for n, text in enumerate(AWKWARD)
    ]
    del rows[0]["offset"]
    files = {
        "wavs/long.wav": clip(0, frames=RATE),
        "train_manifest.json": manifest(rows),
        "dev.json": manifest(rows[2:4]),
    }
    forms = every_form(tmp_path, "talks/", files)
    for source in (*forms, forms[0] / "train_manifest.json"):
        ds = bl.open(source, split="train")
        assert (numbers(ds), list(ds["text"]), len(set(ds.ids))) == ([*range(0, RATE, 2000)], AWKWARD, 8)
        assert (ds[0]["audio"].shape, np.asarray(ds["offset"])[:2].tolist()) == ((2000,), [0, 0.125])
        assert not unexplained(source)
    assert texts(forms[0], split="dev") == ["007", ""]
    assert numbers(pickle.loads(pickle.dumps(bl.open(forms[0] / "dev.json")))) == [4000, 6000]


def test_nemo_rows_without_offsets_are_whole_files(tmp_path):
    rows = [
        {"audio_filepath": f"audio/{n}.wav", "duration": 0.01, "text": AWKWARD[n], "label": "ab"[n % 2]}
        for n in range(8)
    ]
    ds = bl.open(write(tmp_path, CLIPS | {"manifest.json": manifest(rows)}))
    assert (numbers(ds), list(ds["text"]), ds.fields["label"].classes) == ([*range(8)], AWKWARD, ["a", "b"])


def test_a_span_without_a_duration_runs_to_the_end(tmp_path):
    rows = [{"audio_filepath": "audio/0.wav", "offset": 0.005, "duration": duration} for duration in (None, 0.002)]
    ds = bl.open(write(tmp_path, CLIPS | {"manifest.json": manifest(rows)}))
    assert [len(ds[row]["audio"]) for row in range(2)] == [80, 32]


def test_numbered_manifests_are_shards(tmp_path):
    write(tmp_path, CLIPS)
    write(tmp_path, {f"lists/part_{n}.jsonl": manifest([{"audio_filepath": f"../audio/{n}.wav"}]) for n in (1, 2)})
    assert numbers(bl.open(tmp_path / "lists")) == [1, 2]


def test_a_manifest_of_one_line(tmp_path):
    ds = bl.open(write(tmp_path, CLIPS | {"manifest.json": manifest([{"audio_filepath": "audio/3.wav", "text": "a"}])}))
    assert (numbers(ds), list(ds["text"])) == ([3], ["a"])


def spans(*starts):
    return manifest({"audio_filepath": "long.wav", "offset": n / 8, "text": str(n)} for n in starts)


@pytest.mark.parametrize("stem", ["manifest", "train"])
def test_offsets_in_numbered_shards(tmp_path, stem):
    files = {"long.wav": clip(0, frames=RATE), f"{stem}_1.json": spans(1, 2), f"{stem}_2.json": spans(3, 4)}
    for source in every_form(tmp_path, "talks/", files):
        ds = pickle.loads(pickle.dumps(bl.open(source)))
        assert (numbers(ds), list(ds["text"]), len(set(ds.ids))) == ([2000, 4000, 6000, 8000], list("1234"), 4)


def test_manifests_named_by_their_hours_stay_apart(tmp_path):
    write(tmp_path, {"long.wav": clip(0, frames=RATE), "train_100.json": spans(1), "train_360.json": spans(2)})
    assert bl.splits(tmp_path) == ["train_100", "train_360"]


@pytest.mark.parametrize("content", ["", "\n", "[]", "# checked\n" + spans(0, 1), "// checked\n" + spans(0, 1)])
def test_a_manifest_that_cannot_be_read_is_not_passed_over(tmp_path, content):
    with pytest.raises(bl.Error, match=r"manifest\.json"):
        bl.open(write(tmp_path, {"long.wav": clip(0, frames=RATE), "manifest.json": content}))


def test_an_empty_manifest_is_still_a_split(tmp_path):
    write(tmp_path, {"long.wav": clip(0, frames=RATE), "train.json": spans(1), "dev.json": ""})
    assert (bl.splits(tmp_path), numbers(bl.open(tmp_path, split="train"))) == (["train", "val"], [2000])
    with pytest.raises(bl.Error, match=r"dev\.json"):
        bl.open(tmp_path, split="val")


@pytest.mark.parametrize("indent", [None, 2])
def test_a_manifest_that_is_an_array_says_how_to_mend_it(tmp_path, indent):
    rows = json.dumps([{"audio_filepath": f"audio/{n}.wav", "text": "a"} for n in range(2)], indent=indent)
    with pytest.raises(bl.Error, match=r"manifest\.json.*(lines|Lines)"):
        bl.open(write(tmp_path, CLIPS | {"manifest.json": rows}))


def test_a_manifest_of_unpacked_shards_is_read(tmp_path):
    rows = [{"audio_filepath": f"audio/{n}.wav", "text": str(n), "shard_id": 0} for n in (3, 1)]
    ds = bl.open(write(tmp_path, CLIPS | {"tarred_audio_manifest.json": manifest(rows)}))
    assert (numbers(ds), list(ds["text"])) == ([3, 1], ["3", "1"])


def test_offsets_in_a_table_with_splits_are_not_passed_over(tmp_path):
    rows = [{"audio_filepath": "long.wav", "offset": n / 8, "split": "train"} for n in (1, 2)]
    write(tmp_path, {"long.wav": clip(0, frames=RATE), "all.jsonl": manifest(rows)})
    with pytest.raises(bl.Error, match="parts of the files"):
        bl.open(tmp_path / "all.jsonl", split="train")

import numpy as np
import pytest
import soundfile

import batchline as bl
from batchline.core.field import class_field
from batchline.core.memory import ArrayColumn


def labelled(field, names, classes=None):
    """Rows whose `field` spells out their class and number."""
    classes = classes or sorted(set(names))
    label = ArrayColumn(np.array([classes.index(name) for name in names]), class_field(classes))
    return bl.Dataset({field: [f"{name}{row}" for row, name in enumerate(names)], "label": label})


def test_concat_merges_classes_by_name():
    ds = bl.concat([labelled("x", "cb"), labelled("x", "ac")])[[3, 0, 2, 1]]
    assert ds.fields["label"].classes == ["a", "b", "c"]
    assert ds["label"][:].tolist() == [2, 2, 0, 1]
    assert list(ds["x"]) == ["c1", "c0", "a0", "b1"]


def test_concat_of_two_image_sizes_resizes_and_explains():
    small, large = (bl.Dataset({"image": np.full((3, side, side + 1), side, np.uint8)}) for side in (4, 9))
    ds = bl.concat([small, large])[[5, 0, 3]]
    assert np.asarray(ds.map(image=bl.Resize((2, 2)))["image"])[:, 0, 0].tolist() == [9, 4, 9]
    with pytest.raises(bl.Error, match=r"Row 1.*Resize"):
        next(iter(bl.Loader(ds, 3)))


@pytest.mark.parametrize("other", [labelled("y", "a"), bl.Dataset({"x": ["a"], "label": [0]})])
def test_concat_refuses_fields_that_differ(other):
    with pytest.raises(bl.Error, match="agree"):
        bl.concat([labelled("x", "ab"), other])


def test_join_matches_ids_whatever_the_order():
    a = bl.Dataset({"x": [1, 2, 3], "label": [0, 1, 0]}, ids=["p", "q", "r"])
    b = bl.Dataset({"y": [30, 10, 20], "label": [0, 0, 1]}, ids=["r", "p", "q"])
    assert bl.join(a, b)["y"][:].tolist() == [10, 20, 30]
    assert list(bl.join(a, b[:2], how="inner").ids) == ["p", "r"]
    for left, right, message in [
        (a, b[:2], "Row 1 of the first.*'q'.*inner"),
        (a[:2], b, "Row 0 of the second.*'r'"),
        (a, b[[0, 1, 2, 1]], "Rows 1 and 3.*bl.pair"),
        (a, b.rename(y="x"), "'x'.*disagree at row 0"),
    ]:
        with pytest.raises(bl.Error, match=message):
            bl.join(left, right)


def partners(loader):
    return {face: voice for batch in loader for face, voice in zip(batch["face"], batch["voice"], strict=True)}


def test_pair_matches_names_and_redraws_each_epoch():
    faces, voices = labelled("face", "abc" * 10), labelled("voice", "cab" * 10, classes=["c", "a", "b"])
    loader = bl.Loader(bl.pair(faces, voices), 7, shuffle=True)
    epochs = [partners(loader) for _ in range(8)]
    assert all(face[0] == voice[0] for epoch in epochs for face, voice in epoch.items())
    assert epochs[0] != epochs[1]
    assert {voice for epoch in epochs for voice in epoch.values()} == set(voices["voice"])

    fixed = bl.Loader(bl.pair(faces, voices, redraw=False), 7, shuffle=True)
    assert partners(fixed) == partners(fixed)


def test_a_partners_fields_come_from_one_row_also_behind_views():
    paired = bl.pair(labelled("face", "ab" * 9), labelled("voice", "ab" * 9).with_index())
    (batch,) = bl.Loader(paired, 18, shuffle=True)
    assert [int(voice[1:]) for voice in batch["voice"]] == batch["index"].tolist()
    assert paired[5:][0] == paired[5]


def test_pair_never_guesses():
    faces = labelled("face", "abc")
    for voices, message in [
        (labelled("voice", "ab"), "Row 2 .*'c'"),
        (bl.Dataset({"voice": [1, 2, 3], "label": [0, 1, 2]}), "class names in only one"),
        (labelled("face", "abca"), "Both datasets have a field 'face'"),
    ]:
        with pytest.raises(bl.Error, match=message):
            bl.pair(faces, voices)
    assert list(bl.pair(faces, labelled("voice", "cb"), how="inner")["voice"]) == ["b1", "c0"]


@pytest.mark.parametrize(("rate", "channels", "remedy"), [(16000, 1, "Resample"), (8000, 2, "Mono")])
def test_unlike_audio_is_made_alike_after_concat(tmp_path, rate, channels, remedy):
    for name, (own_rate, own_channels) in {"a": (8000, 1), "b": (rate, channels)}.items():
        (tmp_path / name).mkdir()
        soundfile.write(tmp_path / name / "clip.wav", np.full((own_rate // 4, own_channels), 0.5), own_rate)
    ds = bl.concat([bl.open(tmp_path / "a"), bl.open(tmp_path / "b")])
    assert [len(sample["audio"]) for sample in ds] == [2000, rate // 4]
    for unlike in (lambda: ds), ds.cache, (lambda: ds.map(audio=np.copy)):
        with pytest.raises(bl.Error, match=remedy):
            list(bl.Loader(unlike(), 2))
    (batch,) = bl.Loader(ds.map(audio=[bl.Mono(), bl.Resample(4000)]), 2, buckets=bl.Buckets("audio"))
    assert batch["audio_length"].tolist() == [1000, 1000]
    assert np.allclose(batch["audio"][:, 500], 0.5, atol=1e-3)


def test_a_shared_field_with_nan_agrees_with_itself():
    ds = bl.Dataset({"x": [1.0, np.nan], "y": [[np.nan], [2.0]]})
    assert list(bl.join(ds, ds.with_index()).fields) == ["x", "y", "index"]


def test_a_split_by_a_redrawn_partner_is_refused():
    paired = bl.pair(labelled("face", "aabb"), labelled("voice", "abab"))
    with pytest.raises(bl.Error, match=r"Split before bl\.pair"):
        paired.split(train=0.5, val=0.5, group="voice")

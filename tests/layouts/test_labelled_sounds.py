import numpy as np
import pytest

import batchline as bl
from tests.layouts.sounds import archive, class_names, clip, every_form, inside, numbers, unexplained, write

M4A = b"\0\0\0\x18ftypM4A \0\0\2\0isomiso2" + bytes(200)


def commands():
    files = {f"{word}/0{n}_nohash_0.wav": clip(10 * w + n) for w, word in enumerate(["no", "yes"]) for n in range(4)}
    lists = {
        "validation_list.txt": "yes/02_nohash_0.wav\n",
        "testing_list.txt": "yes/03_nohash_0.wav\r\nno/03_nohash_0.wav",
    }
    return files | lists | {"_background_noise_/hum.wav": clip(99)}


def test_speech_commands(tmp_path):
    forms = every_form(tmp_path, "speech_commands_v0.02/", commands())
    for source in (*forms, archive(tmp_path / "flat/speech_commands_v0.02.tar.gz", inside("./", commands()))):
        splits = {name: bl.open(source, split=name) for name in bl.splits(source)}
        assert {name: numbers(ds) for name, ds in splits.items()} == {
            "train": [0, 1, 2, 10, 11],
            "val": [12],
            "test": [13, 3],
        }
        assert (splits["val"].fields["label"].classes, class_names(splits["test"])) == (["no", "yes"], ["yes", "no"])
        assert not unexplained(source)
    assert numbers(bl.open(forms[0] / "testing_list.txt")) == [13, 3]
    assert numbers(bl.open(forms[0] / "_background_noise_")) == [99]


@pytest.mark.parametrize("split", ["training", "validation", "testing"])
def test_speech_commands_agree_with_torchaudio(tmp_path, split):
    datasets = pytest.importorskip("torchaudio.datasets")
    ds = bl.open(write(tmp_path / "SpeechCommands/speech_commands_v0.02", commands()), split=split)
    theirs = datasets.SPEECHCOMMANDS(tmp_path, subset=split)
    assert list(zip(class_names(ds), ds["speaker"], strict=True)) == [
        theirs.get_metadata(n)[2:4] for n in range(len(theirs))
    ]


@pytest.mark.parametrize("lost", ["testing_list.txt", "yes/02_nohash_0.wav"])
def test_partial_speech_commands_raise(tmp_path, lost):
    (write(tmp_path, commands()) / lost).unlink()
    with pytest.raises(bl.Error, match=lost):
        bl.open(tmp_path, split="train")


def test_speech_commands_as_on_kaggle(tmp_path):
    write(tmp_path, {("audio/" if path.endswith("wav") else "") + path: each for path, each in commands().items()})
    assert numbers(bl.open(tmp_path, split="val")) == [12]


ROWS = [(10, 2, "cat"), (1, 0, "dog"), (2, 1, "NA")]  # fold, class number, class name


def esc50(table="meta/esc50.csv", folder="audio/"):
    lines = "".join(f"{fold}.wav,{fold},{label},{name},True,5,A\n" for fold, label, name in ROWS)
    clips = {f"{folder}{fold}.wav": clip(fold) for fold, _, _ in ROWS}
    return {table: f"filename,fold,target,category,esc10,src_file,take\n{lines}", **clips}


def urbansound(table="metadata/UrbanSound8K.csv", folder="audio/"):
    lines = "".join(f"{fold}.wav,7,58.5,62.5,1,{fold},{label},{name}\n" for fold, label, name in ROWS)
    clips = {f"{folder}fold{fold}/{fold}.wav": clip(fold) for fold, _, _ in ROWS}
    return {table: f"slice_file_name,fsID,start,end,salience,fold,classID,class\n{lines}", **clips}


@pytest.mark.parametrize(
    "files", [esc50(), esc50("esc50.csv", "audio/audio/"), urbansound(), urbansound("UrbanSound8K.csv", "")]
)
def test_folds_are_numbers_and_classes_keep_their_own(tmp_path, files):
    forms = every_form(tmp_path, "sounds/", files)
    for source in filter(lambda path: path.exists(), (*forms, forms[0] / next(iter(files)), forms[0] / "audio")):
        ds = bl.open(source)
        assert (np.asarray(ds["label"]).tolist(), ds.fields["label"].classes) == ([2, 0, 1], ["dog", "NA", "cat"])
        assert numbers(ds[np.asarray(ds["fold"]) != 10]) == [1, 2]
        assert not unexplained(source)


def test_a_class_number_with_two_names_raises(tmp_path):
    files = esc50()
    files["meta/esc50.csv"] += "1.wav,1,0,hound,True,5,A\n"
    with pytest.raises(bl.Error, match="one to one"):
        bl.open(write(tmp_path, files))


def voices(*speakers):
    return {f"id1{speaker:04}/-vid_{n}/00001.wav": clip(10 * speaker + n) for speaker in speakers for n in range(3)}


DEV, TEST = inside("wav/", voices(1, 2)), inside("wav/", voices(270))
META = "VoxCeleb1 ID\tVGGFace1 ID\tGender\tNationality\tSet\n" + "".join(
    f"id1{speaker:04}\tA_B\tm\tNew Zealand\t{'test' if speaker == 270 else 'dev'}\r\n" for speaker in (1, 2, 3, 270)
)


def test_voxceleb_dev_and_test(tmp_path):
    archive(tmp_path / "zips/vox1_dev_wav.zip", DEV)
    archive(tmp_path / "zips/vox1_test_wav.zip", TEST)
    write(tmp_path / "folders", inside("dev/", DEV) | inside("test/", TEST))
    write(tmp_path / "meta", DEV | TEST | {"vox1_meta.csv": META})
    write(tmp_path / "trials", DEV | TEST | {"veri_test2.txt": "1 id10270/-vid_0/00001.wav id10270/-vid_1/00001.wav\n"})
    archive(write(tmp_path / "half", DEV) / "vox1_test_wav.zip", TEST)
    for source in ("zips", "half", "folders", "meta", "meta/wav", "trials"):
        assert sorted(bl.splits(tmp_path / source)) == ["dev", "test"]
        dev, test = (bl.open(tmp_path / source, split=split) for split in ("dev", "test"))
        assert (numbers(dev), dev.fields["label"].classes) == ([10, 11, 12, 20, 21, 22], ["id10001", "id10002"])
        assert (class_names(test), test.ids[0], test[0]["video_id"]) == (
            ["id10270"] * 3,
            "id10270/-vid_0/00001",
            "-vid_0",
        )
        assert not unexplained(tmp_path / source)
    for source in ("zips/vox1_test_wav.zip", "folders/test", "folders/test/wav"):
        assert numbers(bl.open(tmp_path / source, split="test")) == [2700, 2701, 2702]


def test_voxceleb_without_lists_is_labelled_by_speaker(tmp_path):
    for source in (*every_form(tmp_path, "voxceleb/", DEV), tmp_path / "unpacked/voxceleb/wav"):
        assert class_names(bl.open(source)) == ["id10001"] * 3 + ["id10002"] * 3


def test_voxceleb_identification_agrees_with_torchaudio(tmp_path):
    datasets = pytest.importorskip("torchaudio.datasets")
    lines = "".join(f"{int(path[-11]) + 1} {path}\n" for path in voices(270, 2, 1))
    write(tmp_path, DEV | TEST | {"iden_split.txt": lines, "vox1_meta.csv": META})
    for split in ("train", "dev", "test"):
        ds, theirs = bl.open(tmp_path, split=split), datasets.VoxCeleb1Identification(tmp_path, split)
        assert [f"{name}.wav" for name in ds.ids] == [theirs.get_metadata(row)[0] for row in range(len(theirs))]
        assert class_names(ds) == ["id10001", "id10002", "id10270"]
    assert numbers(bl.open(tmp_path, split="test", protocol="verification")) == [2700, 2701, 2702]
    (tmp_path / "wav/id10002/-vid_0/00001.wav").unlink()
    with pytest.raises(bl.Error, match="id10002/-vid_0/00001"):
        bl.open(tmp_path, split="train")


def test_a_converted_copy_stands_for_an_m4a_file(tmp_path):
    stems = [f"dev/aac/id0001{speaker}/video/00001" for speaker in (2, 5)]
    write(tmp_path, {f"{stem}.m4a": M4A for stem in stems} | {f"{stem}.wav": clip(1) for stem in stems})
    ds = bl.open(tmp_path)
    assert class_names(ds) == ["id00012", "id00015"]
    assert all(len(row["audio"]) for row in ds)


def test_the_pieces_of_voxceleb_must_be_joined(tmp_path):
    whole = archive(tmp_path / "whole/dev.zip", DEV).read_bytes()
    write(tmp_path / "data", {"vox1_dev_wav_partaa": whole[:900], "vox1_dev_wav_partab": whole[900:]})
    archive(tmp_path / "data/vox1_test_wav.zip", TEST)
    with pytest.raises(bl.Error, match="cat vox1_dev_wav_part"):
        bl.open(tmp_path / "data", split="dev")


def test_an_empty_list_does_not_put_its_clips_into_train(tmp_path):
    with pytest.raises(bl.Error, match="is empty"):
        bl.open(write(tmp_path, commands() | {"testing_list.txt": ""}), split="train")


def test_the_first_piece_of_a_zip_is_not_taken_for_a_damaged_archive(tmp_path):
    whole = archive(tmp_path / "data/vox1_dev_wav.zip", DEV).read_bytes()
    write(tmp_path / "data", {"vox1_dev_wav_partaa": whole[:900], "vox1_dev_wav_partab": whole[900:]})
    assert (len(bl.open(tmp_path / "data", split="dev")), unexplained(tmp_path / "data")) == (len(DEV), [])

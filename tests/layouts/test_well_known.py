"""Each line of docs/well-known-datasets.md opens a miniature of its dataset, and gives what the table says."""

import gzip
import io
import re
from pathlib import Path

import idx2numpy
import numpy as np
import pytest

import batchline as bl
from tests.layouts import annotated, sounds
from tests.layouts.picture_sets import inside, pictures, tar, zipped
from tests.layouts.test_audio_lists import CLIPS, kaldi, manifest
from tests.layouts.test_faces import celeba, lfw, vggface2
from tests.layouts.test_fine_grained import cub, food, pets
from tests.layouts.test_imagenet import downloads, tiny
from tests.layouts.test_labelled_sounds import DEV, META, TEST, commands, esc50, urbansound
from tests.layouts.test_masks import tree
from tests.layouts.test_transcribed import common_voice, librispeech, ljspeech
from tests.layouts.test_voc import devkit
from tests.layouts.test_yolo import TREES
from tests.record_files import pixels

PAGE = (Path(__file__).parents[2] / "docs/well-known-datasets.md").read_text(encoding="utf-8")
ROWS = {name: cells for name, *cells in re.findall(r"^\| \[(.+?)\]\S+ \| (.+?) \| (.+?) \| (.*?) ?\|$", PAGE, re.M)}
LABELS = np.uint8([1, 2, 3])


def idx_pairs(*stems, labels=LABELS, suffix="idx1-ubyte"):
    arrays = {"images-idx3-ubyte": pixels(3, 28, 28), f"labels-{suffix}": labels}
    packed = {name: gzip.compress(idx2numpy.convert_to_string(array)) for name, array in arrays.items()}
    return {f"{stem}-{name}.gz": content for stem in stems for name, content in packed.items()}


def cifar(folder, names, label_bytes):
    records = np.column_stack([*[LABELS] * label_bytes, pixels(3, 3072)]).tobytes()
    return tar({f"{folder}/{name}.bin": records for name in names}, "gz")


def stl10():
    files = {f"{split}_X.bin": pixels(3, 3, 96, 96).tobytes() for split in ("train", "test", "unlabeled")}
    return tar(inside("stl10_binary/", files | dict.fromkeys(["train_y.bin", "test_y.bin"], LABELS.tobytes())), "gz")


def svhn():
    pytest.importorskip("scipy.io").savemat(out := io.BytesIO(), {"X": pixels(32, 32, 3, 3), "y": LABELS[:, None]})
    return {f"{split}_32x32.mat": out.getvalue() for split in ("train", "test", "extra")}


def coco():
    person = [{"id": 7, "name": "person", "keypoints": ["nose"]}]
    others = {
        "person_keypoints": annotated.coco_json([4], [annotated.coco_object(4, keypoints=[2, 3, 2])], person),
        "captions": annotated.coco_json([4], [{"image_id": 4, "caption": "A dog."}], []),
    }
    return annotated.coco_files() | {f"annotations/{kind}_val2017.json": content for kind, content in others.items()}


# By the first part of the path that a line opens: a folder's files, or one file's content.
MINIATURES = {
    **dict.fromkeys(["mnist", "fashion-mnist", "kmnist"], lambda: idx_pairs("train", "t10k")),
    "emnist": lambda: idx_pairs("emnist-letters-train", "emnist-letters-test", "emnist-digits-train"),
    "qmnist": lambda: idx_pairs("qmnist-train", "qmnist-test", labels=np.ones((3, 8), np.int32), suffix="idx2-int"),
    "cifar-10-binary.tar.gz": lambda: cifar("cifar-10-batches-bin", ["data_batch_1", "test_batch"], 1),
    "cifar-100-binary.tar.gz": lambda: cifar("cifar-100-binary", ["train", "test"], 2),
    "stl10_binary.tar.gz": stl10,
    "svhn": svhn,
    "imagenet": downloads,
    "tiny-imagenet-200.zip": lambda: zipped(inside("tiny-imagenet-200/", tiny())),
    "CUB_200_2011.tgz": lambda: tar(inside("CUB_200_2011/", cub()), "gz"),
    "food-101": lambda: food()[0],
    "oxford-iiit-pet": pets,
    "dogs-vs-cats": lambda: pictures(["train/cat.0.jpg", "train/dog.0.jpg"]),
    "celeba": celeba,
    "lfw-py": lfw,
    "vggface2": vggface2,
    "coco": coco,
    "VOCdevkit": lambda: {path.removeprefix("VOCdevkit/"): content for path, content in devkit().items()},
    "pets": lambda: TREES["ultralytics"],
    "cars": tree,
    "LibriSpeech": lambda: librispeech("train-clean-100", "dev-clean"),
    "cv-corpus-17.0": lambda: inside("en/", common_voice()),
    "common-voice": lambda: {
        "cv-valid-train.csv": "filename,text,up_votes\ncv-valid-train/0.wav,hello,1\n",
        "cv-valid-train/0.wav": sounds.clip(0),
    },
    "LJSpeech-1.1": lambda: ljspeech("LJ001-{n}|{text}|{text}\n"),
    "speech_commands_v0.02": commands,
    "ESC-50-master": esc50,
    "UrbanSound8K": urbansound,
    "voxceleb1": lambda: DEV | TEST | {"vox1_meta.csv": META},
    "data": lambda: inside("train/", kaldi(0, 1)) | inside("test/", kaldi(2)) | CLIPS,
    "train_manifest.json": lambda: manifest([{"audio_filepath": "0.wav", "text": "hello"}]),
}


@pytest.mark.parametrize(("line", "fields", "splits"), ROWS.values(), ids=ROWS)
def test_the_line_opens_it(line, fields, splits, tmp_path, monkeypatch):
    name = re.search(r'"([^"/]+)', line)[1]
    made = MINIATURES[name]()
    clip = {"0.wav": sounds.clip(0)} if name.endswith(".json") else {}
    monkeypatch.chdir(
        sounds.write(tmp_path, inside(f"{name}/", made) if isinstance(made, dict) else {name: made} | clip)
    )

    ds = eval(line.strip("`"), {"bl": bl})
    named = set(re.findall(r"`(\w+)`", fields))
    assert named < set(ds[0]) if ", and " in fields else named == set(ds[0])

    found = eval(re.sub(r', split="[^"]+"', "", line.strip("`")).replace("bl.open", "bl.splits"), {"bl": bl})
    if not splits.startswith("as "):
        assert bool(found) == bool(splits) and set(found) <= set(splits.split(", "))


def test_no_row_is_passed_over():
    assert len(ROWS) == PAGE.count("| `bl.open(") > 30

"""The README, the tutorial and the guides run as they are written, and do what their prose says."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

import batchline as bl
from batchline.cli.shapes import write_shapes
from tests.examples.pages import ROOT, blocks, follow

pytestmark = pytest.mark.filterwarnings("ignore:The Loader is held up")

PEOPLE = "ana", "ben", "eva", "ian", "joe", "kim", "leo", "mia"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def new(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return Path(path)


def write_pictures(*paths):
    for number, path in enumerate(paths):
        Image.fromarray(np.random.default_rng(number).integers(0, 256, (80, 100 + number, 3), np.uint8)).save(new(path))


@pytest.fixture
def pets():
    write_pictures(*(f"pets/{name}/{number}.jpg" for name in ("cat", "dog") for number in range(5)))


@pytest.fixture
def shapes():
    write_shapes(new("batchline-demo/shapes"))


def test_every_guide_is_tested():
    tests = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "tests").rglob("test_*.py"))
    assert [page.name for page in ROOT.glob("docs/guides/*.md") if f"guides/{page.name}" not in tests] == []


def test_readme(shapes):
    assert follow("README.md")["images"].shape == (1000 % 256, 3, 32, 32)
    assert len(list(Path("batchline-demo/photos").rglob("*.jpg"))) == 1200


def test_front_page(shapes):
    torch = pytest.importorskip("torch")
    assert follow("docs/index.md")["images"].dtype == torch.float32


def test_looking_at_data(shapes):
    ids = bl.open("batchline-demo/shapes", split="train").ids
    Path("train-duplicates.txt").write_text(f"{ids[0]}\n{ids[2]}\n", encoding="utf-8")
    clean = follow("docs/guides/looking-at-data.md")["clean"]
    assert (len(clean), clean.ids[:2]) == (998, ids[[1, 3]])


def test_tutorial():
    torch = pytest.importorskip("torch")
    with torch.random.fork_rng():
        names = follow("docs/tutorial.md")
    assert names["correct"] > 0.9 * 200
    assert Path("augmented.png").exists()


def test_your_own_data(pets):
    page = "docs/guides/your-own-data.md"
    write_pictures(*(f"flowers/{split}/{name}/1.jpg" for split in ("train", "val") for name in ("rose", "tulip")))
    shutil.make_archive("flowers", "zip", base_dir="flowers")
    write_pictures("dogs/photos/17.jpg", "dogs/photos/18.jpg", "dogs-vs-cats/cat.0.jpg", "dogs-vs-cats/dog.1.jpg")
    for name, table in zip(["list", "breeds"], blocks(page, "csv"), strict=True):
        Path(f"dogs/{name}.csv").write_text(table, encoding="utf-8")
    shutil.copytree("pets", "scraped")
    os.truncate("scraped/cat/2.jpg", 900)

    names = follow(page)
    assert names["val"]["label"][:].tolist() == [0, 1]
    assert names["dogs"][1]["image"].shape == (80, 101, 3)
    assert not set(names["parts"]["train"]["patient"][:]) & set(names["parts"]["val"]["patient"][:])
    assert len(names["only_dogs"]) == 5
    assert (len(names["batch"]["image"]), len(names["images"])) == (10, 9)
    assert set(names["scraped"].ids) - set(names["readable"].ids) == {"cat/2"}
    with pytest.raises(bl.RecordError, match=r"2\.jpg"):
        list(bl.Loader(names["scraped"], 32))


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_from_pytorch(pets):
    pytest.importorskip("torchvision")
    write_pictures("numbered/1/a.jpg", "numbered/2/b.jpg", "numbered/10/c.jpg")
    names = follow("docs/guides/from-pytorch.md")
    assert names["ds"]["label"][:].tolist() == names["datasets"].ImageFolder("numbered").targets
    assert "Python function" not in repr(bl.from_torch(names["dataset"]))


def test_augmenting(pets):
    names = follow("docs/guides/augmenting.md")
    repeated = names["train"][[0] * 8]
    assert len({row["image"].tobytes() for row in repeated}) == 8
    assert names["varied"][0]["image"].shape == (224, 224, 3)
    first, second = (bl.Loader(names["noisy"], 4, seed=1).peek()["image"] for _ in range(2))
    assert np.array_equal(first, second)
    with pytest.raises(bl.Error, match="ColorJitter"):
        names["val"].map(image=bl.ColorJitter(0.4))


def test_masks_and_boxes():
    pytest.importorskip("torch")
    for pictures, masks in [("streets/images", "streets/masks/{}.png"), ("scans/raw", "scans/truth/{}_seg.png")]:
        write_pictures(*(f"{pictures}/{row}.jpg" for row in range(4)))
        for row in range(4):
            Image.fromarray(np.uint8(np.indices((80, 100 + row))[0] // 40 * 4)).save(new(masks.format(row)))
    write_pictures("coco/train2017/0.jpg", "coco/train2017/1.jpg")
    objects = [(0, 1, [10, 20, 30, 40]), (0, 3, [50, 10, 40, 20]), (1, 3, [20, 20, 60, 40])]
    coco = {
        "images": [{"id": row, "file_name": f"{row}.jpg", "height": 80, "width": 100 + row} for row in range(2)],
        "categories": [{"id": 1, "name": "person"}, {"id": 3, "name": "car"}],
        "annotations": [
            {"id": number, "image_id": row, "category_id": category, "bbox": box}
            for number, (row, category, box) in enumerate(objects)
        ],
    }
    new("coco/annotations/instances_train2017.json").write_text(json.dumps(coco), encoding="utf-8")

    names = follow("docs/guides/masks-and-boxes.md")
    assert np.unique(np.asarray(names["turned"]["mask"])).tolist() == [0, 4, 255]
    assert names["loss"].isfinite()
    zeroed = bl.open("streets").annotate(mask="mask", mask_fill=0).map(image=bl.RandomRotation((30, 30)))
    assert zeroed[0]["mask"].max() == 4
    assert names["scans"][0]["mask"].shape == (80, 100)
    assert [target["boxes"].shape for target in names["targets"]] == [
        (len(target["labels"]), 4) for target in names["targets"]
    ]


def test_speech_faces_and_video():
    pytest.importorskip("av")
    from tests.video_files import made

    page, rng = "docs/guides/speech-faces-video.md", np.random.default_rng(0)
    write_pictures(*(f"faces/{name}/{take}.jpg" for name in PEOPLE for take in range(4)))
    for path in ["noise/street.wav", *(f"voices/{name}/{take}.wav" for name in PEOPLE for take in range(2))]:
        soundfile.write(new(path), rng.uniform(-0.5, 0.5, (rng.integers(4000, 9000), 2)), 8000)
    Path("manifest.jsonl").write_text(*blocks(page, "json"), encoding="utf-8")
    for action in "run", "walk":
        shutil.copy(made("plain.mp4"), new(f"videos/{action}/1.mp4"))

    names = follow(page)
    assert names["spectrograms"].shape == (8, names["lengths"].max(), 80)
    assert names["augmented"][0]["audio"].shape[1] == 80
    assert names["speech"][1]["text"] == "see you later"
    named = names["voices"].assign(speaker=[name[:3] for name in names["voices"].ids]).select("label", "speaker")
    pairs = bl.Loader(bl.pair(names["people"]["train"], named, on="label", how="inner", negatives=0.5), 12)
    heard = {speaker for _ in range(10) for batch in pairs for speaker in batch["speaker"]}
    assert heard == set(PEOPLE) - {PEOPLE[row["label"]] for row in names["people"]["test"]}
    sides = bl.Loader(names["test_pairs"], 8, unpack=("other",))
    assert np.array_equal(*(other for _ in range(2) for (other,) in sides))

    sound = names["voices"].map(audio=[bl.Mono(), bl.Resample(16000)])
    rows = re.findall(r"\| `(bl\..*?)` \| `(.*?)`", (ROOT / page).read_text(encoding="utf-8"))
    assert len(rows) == 5
    for op, shape in rows:
        assert sound.map(audio=eval(op)).fields["audio"].shape == eval(shape, {"frames": None})


def test_many_gpus():
    assert follow("docs/guides/many-gpus.md", skip=1)["state"]["epoch"] == 0


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_the_script_for_many_gpus_resumes_to_the_same_model(shapes):
    pytest.importorskip("torch")
    Path("train.py").write_text(blocks("docs/guides/many-gpus.md", "python")[0], encoding="utf-8")
    # In place of torchrun, whose server listens on every interface. Forking saves importing PyTorch twice.
    twice = """
import functools, pathlib, runpy, sys, torch, torch._dynamo, torch.distributed as dist

def run_twice(rank):  # the second run starts from the first's checkpoint
    start, weights, sys.stdout = dist.init_process_group, [], open(f"rank{rank}.txt", "w", buffering=1)
    torch.manual_seed(0)
    for run in range(2):
        meeting = pathlib.Path(f"meeting{run}").absolute().as_uri()
        dist.init_process_group = functools.partial(start, init_method=meeting, rank=rank, world_size=2)
        names = runpy.run_path("train.py")
        weights.append(names["model"][0].weight)
        print("steps:", names["step"])
    assert torch.allclose(*weights, atol=1e-5)

torch.multiprocessing.start_processes(run_twice, nprocs=2, start_method="fork")
"""
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", twice], env=env, check=True)
    printed = Path("rank0.txt").read_text(encoding="utf-8")
    assert re.findall(r"steps: (\d+)", printed) == ["16", "6"]
    first, resumed = map(float, re.findall(r"accuracy: ([\d.]+)%", printed))
    assert first == resumed > 30


def test_making_it_faster(pets):
    names = follow("docs/guides/making-it-faster.md")
    assert names["stats"]["bottleneck"].split()[0] in {"read", "decode", "op", "batching"}
    expected = np.sqrt(np.asarray(names["small"]["image"]))
    for name in "on_threads", "in_processes", "by_batch":
        assert np.array_equal(bl.Loader(names[name], 10).peek()["image"], expected)
    assert names["cached"][0]["image"].shape == names["loader"].peek()["image"].shape[1:] == (3, 224, 224)
    assert names["smaller"][0]["image"].shape == (256, 320, 3)
    assert bl.open("pets-shuffled")["label"][:].tolist() == (names["order"] // 5).tolist()

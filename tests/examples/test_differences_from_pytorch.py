"""Each difference that docs/guides/from-pytorch.md lists, shown by running both sides."""

import os

import numpy as np
import pytest
from PIL import Image, ImageFile

import batchline as bl

torch = pytest.importorskip("torch")
pytest.importorskip("torchvision")

from torch.utils.data import DataLoader, DistributedSampler  # noqa: E402
from torchvision import tv_tensors  # noqa: E402
from torchvision.datasets import ImageFolder  # noqa: E402
from torchvision.transforms import v2  # noqa: E402

PIXELS = np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8)


@pytest.fixture(autouse=True)
def own_generator():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def write(folder, *names, pixels=PIXELS, **options):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / name, **options)
    return folder


def labels(ds):
    return ds["label"][:].tolist()


@pytest.mark.parametrize(
    ("files", "opened", "theirs", "ours"),
    [
        (["1/a.png", "10/b.png", "2/c.png"], "", [0, 1, 2], [1, 10, 2]),
        (["train/a/1.png", "train/b/2.png", "train/c/3.png", "val/a/4.png", "val/c/5.png"], "val", [0, 1], [0, 2]),
        (["images/cat/1.png", "images/dog/2.png"], "", [0, 0], [0, 1]),
        ([".ipynb_checkpoints/1.png", "cat/2.png", "dog/3.png"], "", [0, 1, 2], [0, 1]),
        (["cat/1.png", "cat/2.gif", "dog/3.png"], "", [0, 1], [0, 0, 1]),
        (["cat/1.png", "cat-big/2.png"], "", [0, 1], [1, 0]),
    ],
    ids=["numbers", "missing class", "extra folder", "hidden folder", "gif", "order"],
)
def test_labels_and_rows(tmp_path, files, opened, theirs, ours):
    folder = write(tmp_path, *files) / opened
    assert ImageFolder(folder).targets == labels(bl.from_torch(ImageFolder(folder))) == theirs
    assert labels(bl.open(folder)) == ours


def test_numbered_classes_need_an_output_for_each_number(tmp_path):
    assert len(bl.open(write(tmp_path, "1/a.png", "10/b.png", "2/c.png")).fields["label"].classes) == 11


def test_a_hidden_folder_without_pictures(tmp_path):
    (write(tmp_path, "cat/1.png", "dog/2.png") / ".ipynb_checkpoints").mkdir()
    with pytest.raises(FileNotFoundError, match="ipynb_checkpoints"):
        ImageFolder(tmp_path)
    assert labels(bl.open(tmp_path)) == [0, 1]


def test_exif(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    theirs = ImageFolder(write(tmp_path, "cat/1.jpg", "dog/2.jpg", exif=exif))
    stored = np.asarray(theirs[0][0])
    assert stored.shape == PIXELS.shape
    assert np.array_equal(bl.open(tmp_path)[0]["image"], np.rot90(stored, -1))
    assert np.array_equal(bl.open(tmp_path).map(image=bl.Decode(exif=False))[0]["image"], stored)
    assert np.array_equal(bl.from_torch(theirs)[0]["image"], stored)


def test_sixteen_bits(tmp_path):
    theirs = ImageFolder(write(tmp_path, "cat/1.png", "dog/2.png", pixels=np.uint16([[0, 257, 25700, 65535]])))
    assert np.asarray(theirs[0][0])[0, :, 0].tolist() == [0, 255, 255, 255]
    for ours in bl.open(tmp_path), bl.from_torch(theirs):
        assert ours[0]["image"][0, :, 0].tolist() == [0, 1, 100, 255]


def test_seeds(tmp_path):
    write(tmp_path, *(f"{name}/{row}.png" for name in ("cat", "dog") for row in range(4)))
    transform = v2.Compose([v2.RandomCrop(8), v2.PILToTensor()])
    theirs, ours = ImageFolder(tmp_path, transform), bl.open(tmp_path).map(image=transform)

    def their_epoch(torch_seed, workers=0):
        torch.manual_seed(torch_seed)
        return torch.cat([images for images, _ in DataLoader(theirs, 2, shuffle=True, num_workers=workers)]).tolist()

    def our_epoch(torch_seed, seed=1, threads=0):
        torch.manual_seed(torch_seed)
        return [batch["image"].tolist() for batch in bl.Loader(ours, 2, shuffle=True, seed=seed, threads=threads)]

    assert their_epoch(1) == their_epoch(1) != their_epoch(2)
    assert their_epoch(1) != their_epoch(1, workers=1)
    assert our_epoch(1) == our_epoch(2) == our_epoch(1, threads=3) != our_epoch(1, seed=2)
    assert bl.Loader(ours, 2, shuffle=True).seed == 0  # whatever PyTorch's seed is
    assert not torch.equal(theirs[0][0], theirs[0][0])
    assert np.array_equal(ours[0]["image"], ours[0]["image"])


def on_each_side(transform, op=None):
    """The result from batchline, from torchvision on a tensor, and from torchvision on a Pillow image."""
    ours = bl.Dataset({"image": PIXELS[None]}).map(image=op or transform)[0]["image"].astype(int)
    tensor = transform(torch.from_numpy(PIXELS).permute(2, 0, 1)).permute(1, 2, 0).numpy()
    return ours, tensor, np.asarray(transform(Image.fromarray(PIXELS)))


@pytest.mark.parametrize("size", [(24, 31), (100, 90)])
def test_resizing(size):
    ours, tensor, pillow = on_each_side(v2.Resize(size), bl.Resize(size))
    assert np.array_equal(ours, pillow)
    assert np.abs(ours - tensor).max() <= 2


def test_nearest_resizing():
    theirs = v2.Resize((24, 31), v2.InterpolationMode.NEAREST)
    ours, tensor, pillow = on_each_side(theirs, bl.Resize((24, 31), "nearest"))
    assert np.array_equal(ours, tensor)
    assert not np.array_equal(ours, pillow)
    assert np.array_equal(on_each_side(theirs, bl.Resize((24, 31), "nearest-exact"))[0], pillow)


def test_hue():
    ours, tensor, pillow = on_each_side(v2.ColorJitter(hue=(0.1, 0.1)))
    assert np.abs(ours - tensor).max() <= 1 < np.abs(ours - pillow).max()


def test_rotating():
    ours, *theirs = on_each_side(v2.RandomRotation((20, 20)))
    assert all((ours != other).mean() < 0.01 for other in theirs)


def test_concat_renumbers_classes(tmp_path):
    folders = write(tmp_path / "a", "cat/1.png", "dog/2.png"), write(tmp_path / "b", "dog/3.png", "fox/4.png")
    assert [label for _, label in torch.utils.data.ConcatDataset(map(ImageFolder, folders))] == [0, 1, 0, 1]
    assert labels(bl.concat([bl.open(folder) for folder in folders])) == [0, 1, 1, 2]


def test_decoding_cropping_and_flipping(tmp_path):
    transform = v2.Compose([v2.CenterCrop(30), v2.RandomHorizontalFlip(1), v2.PILToTensor()])
    theirs = ImageFolder(write(tmp_path, "cat/1.jpg", "dog/2.jpg"), transform)
    assert np.array_equal(bl.open(tmp_path).map(image=transform)[0]["image"], theirs[0][0])


def test_masks_and_boxes_beyond_the_edge():
    crop, mask, boxes = v2.CenterCrop((70, 20)), np.ones((60, 80), np.uint8), [[0, 0, 9, 9], [35, 5, 45, 15]]
    _, their_mask, their_boxes = crop(
        Image.fromarray(PIXELS),
        tv_tensors.Mask(mask),
        tv_tensors.BoundingBoxes(boxes, format="xyxy", canvas_size=(60, 80)),
    )
    ds = bl.Dataset({"image": PIXELS[None], "mask": mask[None], "boxes": [boxes], "labels": [[3, 7]]})
    ours = ds.annotate(boxes="boxes").map(image=crop)[0]
    assert (their_mask[0, 0], ours["mask"][0, 0]) == (0, 255)
    assert len(their_boxes) == 2
    assert (ours["boxes"].tolist(), ours["labels"].tolist()) == (their_boxes[1:].tolist(), [7])


def test_a_cut_jpeg(tmp_path, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    os.truncate(write(tmp_path, "cat/1.jpg", "dog/2.jpg") / "dog/2.jpg", 1500)
    assert ImageFolder(tmp_path)[1][0].size == (80, 60)
    with pytest.raises(bl.RecordError):
        bl.open(tmp_path)[1]


def test_the_last_batch():
    ds = bl.Dataset({"row": np.arange(10)})
    assert [len(batch["row"]) for batch in bl.Loader(ds, 4)] == [len(rows) for rows in DataLoader(range(10), 4)]
    theirs = [row for rank in range(4) for row in DistributedSampler(range(10), 4, rank, shuffle=False)]
    ours = [row for rank in range(4) for batch in bl.Loader(ds, 3, shard=(rank, 4)) for row in batch["row"]]
    assert sorted(theirs) == [0, 0, 1, 1, *range(2, 10)]
    assert sorted(ours) == list(range(10))


def test_without_set_epoch():
    theirs = DistributedSampler(range(40), 2, 0)
    ours = bl.Loader(bl.Dataset({"row": np.arange(40)}), 20, shuffle=True, shard=(0, 2))
    assert list(theirs) == list(theirs)
    assert [batch["row"].tolist() for batch in ours] != [batch["row"].tolist() for batch in ours]


def test_the_same_things_side_by_side():
    x, y = torch.rand(6, 5), torch.arange(6)
    loader = bl.Loader(bl.Dataset({"x": x, "y": y}), 4, last="discard", to="torch", unpack=("x", "y"))
    for ours, theirs in zip(loader, DataLoader(torch.utils.data.TensorDataset(x, y), 4, drop_last=True), strict=True):
        torch.testing.assert_close(list(ours), theirs)

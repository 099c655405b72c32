"""`from_torch`, against the datasets themselves."""

import os
import random

import idx2numpy
import numpy as np
import pytest
from PIL import Image

import batchline as bl

torch = pytest.importorskip("torch")
datasets = pytest.importorskip("torchvision.datasets")
transforms = pytest.importorskip("torchvision.transforms")
data = torch.utils.data

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 20, 30, 3), np.uint8)
TO_TENSOR = transforms.Compose([transforms.CenterCrop(16), transforms.ToTensor(), transforms.Normalize([0.5], [0.2])])


@pytest.fixture(autouse=True)
def few_workers(monkeypatch):
    """Each takes seconds to import PyTorch."""
    monkeypatch.setattr("batchline.ops.functions.workers.FIRST_WORKERS", 1)


def folder(root, classes="ab", **options):
    for row, pixels in enumerate(PIXELS):
        (place := root / classes[row % len(classes)]).mkdir(parents=True, exist_ok=True)
        exif = Image.Exif()
        exif[0x0112] = 6  # on its side
        picture = Image.fromarray(pixels).convert(["RGB", "L", "P", "RGBA"][row % 4])
        picture.save(place / f"{row}.{'png' if row % 4 else 'jpg'}", exif=exif)
    return datasets.ImageFolder(root, **options)


def assert_same_rows(dataset, in_place=True, **options):
    ds = bl.from_torch(dataset, **options)
    assert len(ds) == len(dataset)
    assert any(stage.startswith("workers") for stage in stages(ds)) != in_place
    for row, sample in enumerate(ds):
        for ours, theirs in zip(sample.values(), dataset[row], strict=True):
            assert np.shape(ours) == np.shape(theirs)
            np.testing.assert_allclose(ours, np.asarray(theirs), atol=1e-5)
    return ds


def stages(ds):
    list(loader := bl.Loader(ds, 4, ragged="list"))
    return loader.stats()["stages"]


def test_a_folder_opens_in_place_as_torchvision_reads_it(tmp_path):
    assert assert_same_rows(folder(tmp_path)).fields["label"].classes == ["a", "b"]
    dataset = folder(tmp_path, transform=TO_TENSOR, target_transform={0: 7, 1: 3}.get)
    dataset.samples = dataset.samples[:2:-1]
    ds = assert_same_rows(dataset, names=("x", "y"))
    assert list(ds.fields) == ["x", "y"] and ds.fields["y"].classes is None


def test_subsets_and_concatenations_keep_their_own_labels(tmp_path):
    first, second = (folder(tmp_path / name, name, transform=TO_TENSOR) for name in ("xy", "abc"))
    parts = data.random_split(first, [8, 4], torch.Generator().manual_seed(0))
    assert_same_rows(data.Subset(parts[0] + second + data.Subset(first, torch.tensor([3, 3])), [21, 0, 9, 19, -2]))


def test_mnist_and_cifar(tmp_path):
    (raw := tmp_path / "FashionMNIST/raw").mkdir(parents=True)
    for split in "train", "t10k":
        idx2numpy.convert_to_file(str(raw / f"{split}-images-idx3-ubyte"), PIXELS[..., 0].copy())
        idx2numpy.convert_to_file(str(raw / f"{split}-labels-idx1-ubyte"), np.arange(12, dtype=np.uint8) % 10)
    assert (
        assert_same_rows(datasets.FashionMNIST(tmp_path, transform=TO_TENSOR)).fields["label"].classes[9]
        == "Ankle boot"
    )
    cifar = object.__new__(datasets.CIFAR100)  # which would check its files' digests
    vars(cifar).update(data=PIXELS, targets=[*range(12)], transform=TO_TENSOR, target_transform=None)
    assert_same_rows(cifar)


class TwoViews:
    def __init__(self, second):
        self.first, self.second = transforms.RandomCrop(9), second

    def __call__(self, image):
        return [self.first(image), (self.second or self.first)(image)]


def test_views_are_stacked_or_numbered(tmp_path):
    first, second = bl.from_torch(folder(tmp_path, transform=TwoViews(None)))[0]["image"]
    assert first.shape == (9, 9, 3) and not np.array_equal(first, second)
    ds = bl.from_torch(folder(tmp_path, transform=TwoViews(transforms.RandomCrop(5))))
    assert list(ds.fields) == ["image_0", "image_1", "label"]


def test_a_subclass_that_reads_in_its_own_way_is_called(tmp_path):
    class Shifted(datasets.ImageFolder):
        def __getitem__(self, row):
            image, label = super().__getitem__(row)
            return image.crop((0, 0, 9, 9 + (row == 5))), label + 1

    folder(tmp_path)
    assert assert_same_rows(Shifted(tmp_path), in_place=False).fields["label"].kind == "class"


@pytest.mark.posix("fork")
def test_any_dataset_runs_in_workers_with_repeatable_draws():
    class Objects:
        file = None

        def __len__(self):
            return 30

        def __getitem__(self, row):
            self.file = self.file or open(os.devnull)  # noqa: SIM115 - as datasets open theirs, and which no pickle holds
            if row == 29:
                raise bl.RecordError("it is damaged")
            count = 1 + (row == 1)
            target = {"boxes": torch.ones(count, 4), "labels": torch.full([count], row), "name": f"n{row}"}
            draws = [torch.rand(()).item(), random.random(), np.random.random()]
            return torch.full((3, 80, 80), float(row)), target, draws, os.getpid()

    def epoch(size, **options):
        batches = list(bl.Loader(ds, size, ragged="list", on_error="skip", **options))
        return {name: [row for batch in batches for row in batch[name]][:29] for name in ds.fields}

    ds = bl.from_torch(Objects(), ("image", "target", "draws", "pid"))
    assert ds.fields["image"].channels_first
    first, again, other = epoch(4, seed=0, threads=2), epoch(7, seed=0, threads=0), epoch(4, seed=1)
    assert [image.mean() for image in first["image"]] == list(range(29)) and os.getpid() not in first["pid"]
    assert (first["labels"][1].tolist(), first["name"][2]) == ([1, 1], "n2")
    assert np.array_equal(first["draws"], again["draws"])
    assert len(np.unique([first["draws"], other["draws"]])) == 2 * 3 * 29
    stock = data.DataLoader(ds.select("labels")[2:6], 2, num_workers=1, multiprocessing_context="fork")
    assert [batch["labels"].tolist() for batch in stock] == [[[2], [3]], [[4], [5]]]


def test_what_cannot_be_used_says_why():
    class Stream(data.IterableDataset):
        def __iter__(self):
            yield 1

    for dataset, message in [
        (Stream(), "a length and"),
        (data.DataLoader([1]), r"loader\.dataset"),
        ("photos", "bl.open"),
        ([], "no rows"),
        ([(1, 2, 3)], "gives 3 items a row"),
        ([(1, None)], "'label' of list cannot be used"),
    ]:
        with pytest.raises(bl.Error, match=message):
            bl.from_torch(dataset)


def test_a_state_does_not_pass_for_another_fold():
    def loader(rows):
        fold = data.Subset([(float(row), row) for row in range(4)], rows)
        return bl.Loader(bl.from_torch(fold, names=("x", "y")), 2, threads=1)

    state = loader([0, 1]).state_dict()
    loader(torch.arange(2)).load_state_dict(state)
    with pytest.raises(bl.Error, match="data"):
        loader([2, 3]).load_state_dict(state)

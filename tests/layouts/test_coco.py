import json
import pickle

import numpy as np
import pytest

import batchline as bl
from batchline.opening.discovery import find_catalog
from tests.layouts.annotated import HEIGHT, WIDTH, coco_files, coco_json, coco_object, mask, picture, values

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")  # pycocotools' own


def oracle(path):
    return pytest.importorskip("pycocotools.coco").COCO(path)


def check_train(ds):
    assert list(ds.fields) == ["image", "boxes", "labels", "category_id", "crowd", "image_id"]
    assert values(ds, "boxes") == [[[1, 2, 4, 6]], [[1, 2, 4, 6], [0.5, 0, 5.5, 5]], []]
    assert (ds.fields["labels"].classes, values(ds, "labels")) == (["cat", "dog"], [[0], [1, 0], []])
    assert (values(ds, "category_id"), values(ds, "crowd")) == ([[3], [7, 3], []], [[True], [False, False], []])
    assert ds[2]["boxes"].shape == (0, 4)
    assert ds[2]["image"].shape == (HEIGHT, WIDTH, 3)


@pytest.mark.parametrize("wrapper", ["", "downloads/coco/"])
@pytest.mark.parametrize("packing", ["folder", "zip", "tar.gz"])
def test_folders_and_archives_agree(make, packing, wrapper):
    path = make.packed(packing, {wrapper + name: data for name, data in coco_files().items()})
    assert bl.splits(path) == ["train", "val"]
    check_train(bl.open(path, split="train"))
    assert find_catalog(path).unexplained == []


@pytest.mark.parametrize("part", ["train2017", "annotations/instances_train2017.json"])
def test_a_split_is_named_by_its_path(make, part):
    check_train(bl.open(make.folder(coco_files()) / part))


def test_zips_as_downloaded(make):
    starts = {"annotations_trainval2017.zip": "annotations", "train2017.zip": "train"}
    zips = {name: {k: v for k, v in coco_files().items() if k.startswith(start)} for name, start in starts.items()}
    path = make.folder({name: make.zip(files) for name, files in zips.items()})
    assert bl.splits(path) == ["train"]
    check_train(bl.open(path, split="train"))
    check_train(bl.open(path / "train2017.zip"))
    assert bl.open(path, split="train", masks=True)[0]["masks"].sum() == 12


def test_only_a_test_split_may_lack_annotations(make):
    files = coco_files() | {"test2017/9.png": picture()}
    del files["annotations/instances_train2017.json"]
    path = make.folder(files)
    assert list(bl.open(path, split="test").fields) == ["image"]
    with pytest.raises(bl.Error, match="no annotation file"):
        bl.open(path, split="train")


def test_one_file_beside_its_pictures(make):
    path = make.folder({"9.png": picture(), "instances_val2017.json": b"\xef\xbb\xbf" + coco_json([9], [], [])})
    for source in (path, path / "instances_val2017.json"):
        assert (bl.open(source)[0]["image_id"], values(bl.open(source), "boxes")) == (9, [[]])


def test_roboflow_has_no_class_for_the_project(make):
    names = [("pets", "none"), ("cat", "pets"), ("dog", "pets")]
    categories = [{"id": id, "name": name, "supercategory": above} for id, (name, above) in enumerate(names)]
    content = {"_annotations.coco.json": coco_json([0], [coco_object(0, 2)], categories), "0.png": picture()}
    path = make.folder({f"{split}/{name}": data for split in ("train", "valid") for name, data in content.items()})
    for ds in (bl.open(path, split="val"), bl.open(path / "valid"), bl.open(path / "valid/_annotations.coco.json")):
        assert (ds.fields["labels"].classes, values(ds, "labels")) == (["cat", "dog"], [[1]])
        assert ds[0]["image"].shape == (HEIGHT, WIDTH, 3)


def test_splits_with_their_own_categories_are_numbered_together(make):
    val = coco_json([4], [coco_object(4, 1)], [{"id": 1, "name": "dog"}, {"id": 2, "name": "ant"}])
    path = make.folder(coco_files() | {"annotations/instances_val2017.json": val})
    train, val = (bl.open(path, split=split) for split in ("train", "val"))
    assert train.fields["labels"].classes == val.fields["labels"].classes == ["cat", "dog", "ant"]
    assert values(val, "labels") == [[1]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (coco_json([4], [coco_object(5)]), "image_id 5"),
        (coco_json([4], [coco_object(4, 1)]), "category_id 1"),
        (coco_json([4, 4], []), "twice"),
        (coco_json([4], [coco_object(4, bbox=None)]), "no bbox"),
        (coco_json([4], [coco_object(4, bbox=[1, 2])]), "bbox"),
        (coco_json([4], [])[:-9], "download it again"),
    ],
)
def test_an_inconsistent_file_raises_and_spoils_no_other_split(make, content, message):
    path = make.folder(coco_files() | {"annotations/instances_val2017.json": content})
    with pytest.raises(bl.Error, match=message):
        bl.open(path, split="val")
    check_train(bl.open(path, split="train"))


def marked(make, orientation=None, size=(HEIGHT, WIDTH)):
    """A picture whose one object is its white pixels, with a keypoint on a corner of them."""
    pixels = (mask(9) == 9).astype(np.uint8) * 255
    content = coco_json([1], [coco_object(1, keypoints=[1.5, 2.5, 2, 0, 0, 0])], size=size)
    return bl.open(make.folder({"1.png": picture(pixels, orientation), "all.json": content}), masks=True)


@pytest.mark.parametrize("orientation", [1, 5, 6, 7, 8])
def test_annotations_turn_with_their_picture(make, orientation):
    row = marked(make, orientation)[0]
    ys, xs = np.nonzero(white := row["image"][..., 0] > 0)
    assert row["boxes"].tolist() == [[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]]
    assert np.array_equal(row["masks"], [white])
    (x, y, _), unseen = row["points"][0]
    assert white[int(y), int(x)]
    assert not unseen.any()


def test_annotations_of_the_upright_picture_stay(make):
    assert marked(make, 6, (WIDTH, HEIGHT))[0]["boxes"].tolist() == [[1, 2, 4, 6]]


@pytest.mark.parametrize(("orientation", "size", "message"), [(3, (12, 20), "EXIF"), (1, (24, 40), "made for 40 x 24")])
@pytest.mark.parametrize("name", ["boxes", "points", "masks"])
def test_annotations_that_may_not_fit_are_refused(make, orientation, size, message, name):
    with pytest.raises(bl.RecordError, match=message):
        marked(make, orientation, size)[name][0]


def test_masks_equal_those_of_pycocotools(make):
    rng, encode = np.random.default_rng(0), pytest.importorskip("pycocotools.mask").encode
    polygons = [rng.uniform(-6, 26, (rng.integers(1, 3), 2 * rng.integers(3, 9))).round(n % 3) for n in range(300)]
    packed = [encode(np.asfortranarray(rng.random((HEIGHT, WIDTH)) < share, np.uint8)) for share in (0, 0.02, 0.5, 1)]
    shapes = [each.tolist() for each in polygons] + [each | {"counts": each["counts"].decode()} for each in packed]
    shapes.append({"size": [HEIGHT, WIDTH], "counts": [0, 30, 200, 10]})
    objects = [coco_object(1, id=id, segmentation=shape) for id, shape in enumerate(shapes)]
    path = make.folder({"1.png": picture(), "all.json": coco_json([1], objects)})
    coco = oracle(path / "all.json")
    assert np.array_equal(bl.open(path, masks=True)[0]["masks"], [coco.annToMask(each) for each in objects])


def test_real_instances(samples):
    ds, coco = bl.open(samples / "coco", masks=True), oracle(samples / "coco/annotations/instances_val2017.json")
    captions = json.loads((samples / "coco/annotations/captions_val2017.json").read_text())["annotations"]
    assert np.asarray(ds["image_id"]).tolist() == coco.getImgIds()
    for row in ds:
        objects = coco.imgToAnns[row["image_id"]]
        boxes = [(x, y, x + width, y + height) for x, y, width, height in (each["bbox"] for each in objects)]
        assert np.array_equal(row["boxes"], np.array(boxes, np.float32).reshape(-1, 4))
        assert [ds.fields["labels"].classes[n] for n in row["labels"]] == [
            coco.cats[each["category_id"]]["name"] for each in objects
        ]
        assert row["crowd"].tolist() == [each["iscrowd"] for each in objects]
        assert np.array_equal(
            row["masks"], np.reshape([coco.annToMask(each) for each in objects], (-1, *row["image"].shape[:2]))
        )
        own = [each["caption"].split() for each in captions if each["image_id"] == row["image_id"]]
        assert [line.split() for line in row["captions"].splitlines()] == own


def test_real_keypoints_and_captions(samples):
    path = samples / "coco/annotations/person_keypoints_val2017.json"
    coco = oracle(path)
    for ds in (bl.open(path), bl.open(samples / "coco", annotations="person_keypoints")):
        for row in ds.select("points", "image_id"):
            expected = [each["keypoints"] for each in coco.imgToAnns[row["image_id"]]]
            assert np.array_equal(row["points"], np.reshape(expected, (-1, 17, 3)))
    assert list(bl.open(path.with_name("captions_val2017.json")).fields) == ["image", "captions", "image_id"]


def test_batches_pad_each_field_of_the_boxes(make):
    ds = bl.open(make.folder(coco_files()), split="train")
    batch = bl.Loader(ds, 3).peek()
    assert batch["labels"].tolist() == [[0, -1], [1, 0], [-1, -1]]
    assert (batch["boxes"].shape, batch["boxes_length"].tolist()) == ((3, 2, 4), [1, 2, 0])
    assert bl.Loader(ds[2:], 2).peek()["boxes"].shape[1:] == (0, 4)


def test_pickles_and_loader_states(make):
    path = make.folder(coco_files())
    check_train(pickle.loads(pickle.dumps(bl.open(path, split="train"))))
    first, second = (bl.Loader(bl.open(path, split="train"), 1, shuffle=True, seed=1) for _ in range(2))
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    assert [batch["labels"].tolist() for batch in second] == [batch["labels"].tolist() for batch in batches]


def test_classes_and_concat_renumber_the_labels(make):
    path = make.folder(coco_files())
    other = bl.open(path, split="val", classes=["dog", "cat", "ant"])
    assert values(other, "labels") == [[0]]
    both = bl.concat([bl.open(path, split="train"), other])
    assert (both.fields["labels"].classes, values(both, "labels")) == (["ant", "cat", "dog"], [[1], [2, 1], [], [2]])
    assert bl.Loader(both, 4).peek()["labels"][0].tolist() == [1, -1]
    assert sorted(map(len, both.split(a=2, b=2).values())) == [2, 2]


@pytest.mark.parametrize("to", ["png", "parquet", "webdataset", "tfrecord"])
def test_exports_keep_the_objects(make, tmp_path, to):
    ds = bl.open(make.folder(coco_files()), split="train")
    again = bl.open(bl.export(ds, tmp_path / "out", to))
    check_train(again)
    assert again.fields == ds.fields
    bl.Loader(bl.open(tmp_path / "out"), 1).load_state_dict(bl.Loader(again, 1).state_dict())


def test_instance_masks_are_exported_or_refused(make, tmp_path):
    ds = bl.open(make.folder(coco_files()), split="train", masks=True)
    again = bl.open(bl.export(ds, tmp_path / "out", "webdataset"))
    assert (again.fields["masks"], values(again, "masks")) == (ds.fields["masks"], values(ds, "masks"))
    for to in ("png", "tfrecord", "npz"):
        with pytest.raises(bl.Error, match="cannot hold"):
            bl.export(ds, tmp_path / to, to)


def test_a_function_on_whole_samples_resizes_all_together(make):
    def halved(row):
        return row | {"image": row["image"][::2, ::2], "boxes": row["boxes"] / 2, "masks": row["masks"][:, ::2, ::2]}

    batch = bl.Loader(bl.open(make.folder(coco_files()), split="train", masks=True).map(halved), 3).peek()
    assert batch["labels"].tolist() == [[0, -1], [1, 0], [-1, -1]]
    assert (batch["masks"].shape, batch["boxes"][0, 0].tolist()) == ((3, 2, 6, 10), [0.5, 1, 2, 3])


def test_a_missing_picture_is_a_bad_record(make):
    ds = bl.open(make.folder({name: data for name, data in coco_files().items() if "/2." not in name}), split="train")
    assert bl.Loader(ds, 3, on_error="skip").peek()["_mask"].tolist() == [True, False, True]


def test_a_file_with_a_comment_is_named_and_not_passed_over(make):
    with pytest.raises(bl.Error, match="COCO's JSON"):
        bl.open(make.folder({"1.png": picture(), "all.json": b"// checked\n" + coco_json([1], [coco_object(1)])}))


def test_lists_that_follow_many_licenses(make):
    files = coco_files()
    name = "annotations/instances_train2017.json"
    licenses = [{"id": number, "name": "licence " * 20} for number in range(1000)]
    content = json.loads(files[name])
    content.pop("licenses", None)
    pictures = {path.replace("train2017", "images"): data for path, data in files.items() if path.startswith("train")}
    check_train(bl.open(make.folder(pictures | {"result.json": json.dumps({"licenses": licenses} | content).encode()})))

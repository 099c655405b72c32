"""Trees that can be read in two ways raise, every call that the message shows works, and ordinary trees open."""

import pytest

import batchline as bl
from batchline.opening.sources import expand_braces
from tests.dataset_files import names, numbers, suggested


def pictures(make, patterns):
    return make.pictures(*(path for pattern in patterns.split("|") for path in expand_braces(pattern)))


def ways_on(source, words, **options):
    """The datasets that a refusal's calls open."""
    with pytest.raises(bl.Error, match=words) as error:
        bl.open(source, **options)
    found = suggested(error)
    assert len(found) == str(error.value).count("bl.open(")
    return found


@pytest.mark.parametrize(
    "patterns",
    [
        "{cat,dog}/{0001..0003}.jpg",
        "{cat,catfish}/{1..3}.jpg",
        "cat/cat.{1..3}.jpg|dog/dog.{1..3}.jpg",
        "cat/{1..3}.jpg|dog/dog_{1..3}.jpg",
        "no/no{1..3}.jpg|yes/y{1..3}.jpg",
        "cat/{1..3}.jpg|dog/{11..13}.jpg",
        "{run,walk}/video{1..3}/{1,2}.jpg",
        "{run,walk}/{01..03}/{1,2}.jpg",
        "{A,B}/{1..3}/1.jpg",
        "run/{0..3}/1.jpg|walk/{0..2}/1.jpg",
        "{raw,cooked}/{1..3}/1.jpg",
        "{0,1,2}/{alice,bob}/{1,2}.jpg",
        "{19,26}/{1,2}/1.jpg",
        "person{1,2}/{left,right}/{1,2}.jpg",
        "no/{alice,bob,eve}/1.jpg|yes/{carol,dan,eve}/1.jpg",
        "{a,b,c,d,e,f,g,h,i}a/{alice,bob}/1.jpg|aa/eve/1.jpg",
    ],
)
def test_ordinary_class_folders_open(make, patterns):
    files = pictures(make, patterns)
    assert names(bl.open(make.folder(files))) == [path.split("/")[0] for path in sorted(files)]


def test_splits_with_qualified_names_and_unequal_classes(make):
    root = make.folder(pictures(make, "{Training,PublicTest,PrivateTest}/{angry,sad}/1.png|Training/disgust/1.png"))
    assert bl.splits(root) == ["train", "PrivateTest", "PublicTest"]
    assert list(bl.open(root, split="PublicTest")["label"]) == list(bl.open(root / "PublicTest")["label"]) == [0, 2]


@pytest.mark.parametrize(
    "patterns",
    [
        "{raw,augmented}/{a,b,c}/1.png|raw/d/1.png",
        "{data,data (1)}/{cat,dog}/1.png",
        "{dataset,dataset2}/{cat,dog}/1.png",
        "{dataset1,dataset2}/{cat,dog}/1.png",
        "{128x128,256x256}/{0,1}/1.png",
        "{128px,256px}/{cat,dog}/1.png",
        "{digits,digits_old}/{0,1}/1.png",
        "{2019,2020}/{cat,dog}/1.png",
        "{raw,augmented}/{0..9}/1.png",
        "{raw,augmented}/{1..3}/1.png",
        "{printed,written}/{0..2}/1.png",
        "{writer1,writer2}/{0..9}/1.png",
        "printed/{0..9}/1.png|written/{1..9}/1.png",
    ],
)
def test_copies_of_the_classes_are_no_classes(make, patterns):
    files = pictures(make, patterns)
    one, other, together, as_classes = ways_on(make.folder(files, name="loose"), "seem to be datasets")
    assert sorted(numbers(one) + numbers(other)) == list(range(len(files)))
    assert [names(ds) for ds in (as_classes, together)] == [[p.split("/")[at] for p in sorted(files)] for at in (0, 1)]
    assert [len(ds) for ds in ways_on(make.packed("zip", files), "seem to be datasets")] == [len(files)] * 2


def test_a_second_download_of_a_flat_folder_is_no_class(make):
    assert len(ways_on(make.folder(pictures(make, "{photos,photos (1)}/{1,2}.png")), "copies")) == 4


@pytest.mark.parametrize(
    "patterns",
    [
        "DIV2K_HR/000{1..3}.png|DIV2K_LR/000{1..3}x2.png",
        "original/{1..3}.png|segmentation/{1..3}_seg.png",
        "photo/{1..3}.png|sketch/edges_{1..3}.png",
        "training/images/2{1..3}_training.png|training/1st_manual/2{1..3}_manual1.png",
    ],
)
def test_folders_whose_files_are_named_after_each_other(make, packing, patterns):
    joined, as_classes = ways_on(make.packed(packing, pictures(make, patterns)), "parts of each sample")
    fields = [name for name in joined.fields if name != "id"]
    assert (sorted(numbers(joined, name) for name in fields), len(as_classes)) == ([[0, 1, 2], [3, 4, 5]], 6)


def test_splits_whose_files_are_named_differently_are_joined_one_at_a_time(make):
    patterns = "|".join(f"{s}/images/{{1,2}}_{s}.png|{s}/1st_manual/{{1,2}}_manual1.png" for s in ("training", "test"))
    joined, _ = ways_on(make.folder(pictures(make, patterns)), "parts of each sample", split="test")
    assert (numbers(joined), numbers(joined, "1st_manual")) == ([4, 5], [6, 7])


@pytest.mark.parametrize(
    ("classes", "roles"),
    [("COVID,Normal", "images,masks"), ("cat,dog", "noisy,clean"), ("case1,case2", "images,depth")],
)
def test_roles_inside_classes(make, roles, classes):
    root = make.folder(pictures(make, "|".join(f"{c}/{{{roles}}}/{c}-{{1,2}}.png" for c in classes.split(","))))
    joined = [ds for ds in ways_on(root, "{label}/") if len(ds.fields) == 4]
    assert [names(ds) for ds in joined] == [sorted(classes.split(",") * 2)]


@pytest.mark.parametrize("roles", ["clean,noisy", "input,target", "HR,LR"])
@pytest.mark.parametrize("files", ["1.png", "{1,2}.png"])
def test_roles_inside_numbered_cases(make, packing, roles, files):
    tree = pictures(make, f"case{{1,2}}/{{{roles}}}/{files}")
    joined, as_classes = ways_on(make.packed(packing, tree), "parts of each sample")
    for role in roles.split(","):
        assert numbers(joined, role.lower()) == [n for n, path in enumerate(tree) if f"/{role}/" in path]
    assert len(as_classes) == len(tree)


@pytest.mark.parametrize("folder", ["", "photos/"])
@pytest.mark.parametrize("ids", [("1", "2"), ("001", "002"), ("0a1f9c", "b77e02")])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("data.csv", "id,breed\nONE,pug\nTWO,great dane\n"),
        ("data.csv", "\ufeffid;breed\r\nONE;pug\r\nTWO;great dane\r\n"),
        ("data.csv", "breed,id\npug,ONE\ngreat dane,TWO\n"),
        ("dogs.tsv", "id\tage\tbreed\nONE\t3\tpug\nTWO\t4\tgreat dane\n"),
        ("data.jsonl", '{"id": "ONE", "breed": "pug"}\n{"id": "TWO", "breed": "great dane"}\n'),
    ],
)
def test_labels_in_a_table_of_any_name_are_not_lost(make, folder, ids, name, text):
    table = text.replace("ONE", ids[0]).replace("TWO", ids[1]).encode()
    root = make.folder(make.pictures(*(f"{folder}{each}.png" for each in ids)) | {name: table})
    labelled, plain = ways_on(root, "gives labels")
    assert (numbers(labelled), names(labelled), names(plain)) == ([0, 1], ["pug", "great dane"], None)


@pytest.mark.parametrize("text", ["id,width,height\n1,8,8\n2,8,8\n", "id,breed\n7,pug\n8,collie\n", "id\n1\n2\n"])
def test_a_table_that_does_not_label_the_pictures_is_passed_over(make, text):
    ds = bl.open(make.folder(pictures(make, "{1..4}.png") | {"data.csv": text.encode()}))
    assert (numbers(ds), names(ds)) == ([0, 1, 2, 3], None)


@pytest.mark.parametrize(
    ("folder", "name", "text"),
    [
        ("train", "train.csv", "id,label\n1,b\n2,a\n"),
        ("train", "trainLabels.csv", "id,label\n1,b\n2,a\n"),
        ("train", "labels.csv", "id,breed\n1,b\n2,a\n"),
        ("train_images", "train.csv", "\ufeffimage id,has cactus\r\n1.png,b\r\n2.png,a\r\n"),
        ("train", "train.csv", "path,label\ntrain/1.png,b\ntrain/2.png,a\n"),
        ("train", "train.jsonl", '{"file": "1.png", "label": "b"}\n{"file": "2.png", "label": "a"}\n'),
    ],
)
def test_labels_in_a_table_beside_the_splits_are_not_lost(make, folder, name, text):
    files = pictures(make, f"{{{folder},{folder.replace('train', 'test')}}}/{{1,2}}.png")
    root = make.folder(files | {name: text.encode(), "sample_submission.csv": b"id,label\n1,a\n"})
    labelled, plain = ways_on(root, "gives labels", split="train")
    assert (numbers(labelled), names(labelled), names(plain)) == ([0, 1], ["b", "a"], None)
    assert numbers(bl.open(root, split="test")) == [2, 3]


def test_classes_spelt_differently_in_two_splits(make):
    root = make.folder(pictures(make, "train/{Cat,Dog,Emu}/1.png|test/{dog,emu}/1.png"))
    tables = make.folder({"train.csv": b"n,label\n1,Cat\n2,Dog\n", "test.csv": b"n,label\n1,dog\n"}, name="tables")
    for source, split in ((root, "test"), (root / "test", None), (tables, "test"), (tables / "test.csv", None)):
        with pytest.raises(bl.Error, match="'Dog' and 'dog' differ"):
            bl.open(source, split=split)
    assert list(bl.open(root / "test", classes=["Cat", "Dog", "Emu", "dog", "emu"])["label"]) == [3, 4]


def test_labels_that_are_numbers_in_one_split_only(make):
    root = make.folder({"train.csv": b"n,label\n1,1\n2,2\n3,x\n", "test.csv": b"n,label\n5,1\n6,2\n"})
    assert list(bl.open(root / "test.csv")["label"]) == list(bl.open(root, split="test")["label"]) == [0, 1]


@pytest.mark.parametrize(
    "pair", ["data|data_cleaned", "data|data_sample", "data|old-data", "data|data (1)", "data_clean|data_raw"]
)
def test_versions_of_a_table_are_not_added_up(make, pair):
    one, other = pair.split("|")
    root = make.folder({f"{one}.csv": b"n,m\n1,2\n", f"{other}.csv": b"n,m\n1,2\n3,4\n"})
    assert sorted(map(len, ways_on(root, "versions of one dataset"))) == [1, 2, 3]


@pytest.mark.parametrize("pair", ["sales_jan|sales_feb", "part-0-1f3a-abcd-c000|part-1-77e1-09b2-c000", "log|log_1"])
def test_parts_of_a_table_are_added_up(make, pair):
    assert len(bl.open(make.folder({f"{p}.csv": f"n,m\n{n},2\n".encode() for n, p in enumerate(pair.split("|"))}))) == 2


def test_a_tar_of_captioned_class_folders_is_not_taken_for_a_shard(make):
    files = {}
    for path, picture in pictures(make, "{cat,dog}/{0,1}.png").items():
        files |= {path: picture, f"{path[:-3]}txt": b"A pet"}
    as_shard, as_folder = ways_on(make.file("pets.tar", make.tar(files)), "may be classes")
    assert (list(as_shard.fields), names(as_folder)) == (["image", "txt"], ["cat", "cat", "dog", "dog"])
    assert list(bl.open(make.file("pets-000.tar", make.tar(files))).fields) == ["image", "txt"]


@pytest.mark.parametrize("content", [b"", b"<html></html>", b"\xff\xfe", b"{", b'{"name": "x", "splits": ["train"]}'])
def test_a_dataset_info_that_is_there_by_chance(make, content):
    root = make.folder(pictures(make, "pets/{cat,dog}/1.png") | {"dataset_info.json": content})
    assert names(bl.open(root)) == names(bl.open(root / "pets")) == ["cat", "dog"]


def test_the_masks_of_a_split_are_joined_to_it(make):
    root = make.folder(pictures(make, "train/a{1,2}_x.png|train_masks/a{1,2}_y.png|test/b.png"))
    joined = ways_on(root, "seems to annotate", split="train")[0]
    assert (numbers(joined), len(joined.fields)) == ([0, 1], 3)

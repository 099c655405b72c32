from collections import Counter

import numpy as np
import pytest

import batchline as bl
from batchline.core.labels import LabelColumn
from batchline.core.memory import ArrayColumn


def pets(classes=("bird", "cat", "dog")):
    labels = LabelColumn(ArrayColumn(np.arange(9) % 3), list(classes))
    return bl.Dataset({"x": np.arange(9), "label": labels, "name": list("abcabcxyz")}, ids=list("ABCDEFGHI"))


def test_a_function_reads_only_the_fields_that_it_uses():
    calls = []
    ds = pets().map(name=lambda name: calls.append(name) or name)
    calls.clear()
    kept = ds.filter(lambda row: row["x"] % 2 and "name" in row and row.get("absent") is None)
    assert kept.ids[:] == list("BDFH") and kept.fields == ds.fields and not calls
    assert len(ds.filter(lambda row: dict(row)["name"] == "a")) == 2 and not len(ds.filter(lambda row: False))


@pytest.mark.parametrize(
    ("wanted", "classes", "labels"),
    [
        (["cat", "dog"], ["cat", "dog"], [0, 1]),
        (("dog", "cat", "dog"), ["dog", "cat"], [1, 0]),
        ({"dog", "bird"}, ["bird", "dog"], [0, 1]),
        (np.array([1, 2]), ["cat", "dog"], [0, 1]),
        ("dog", ["dog"], [0]),
        ([], [], []),
    ],
)
def test_only_the_listed_classes_remain_renumbered(wanted, classes, labels):
    kept = pets().filter(label=wanted)
    assert kept.fields["label"].classes == classes and kept["label"][:].tolist() == labels * 3
    assert [classes[row["label"]] for row in kept] == [["bird", "cat", "dog"][row["x"] % 3] for row in kept]


def test_labels_without_names_take_their_old_numbers_as_names():
    kept = bl.Dataset({"label": [7, 3, 5, 7]}).filter(label=[3, 7])
    assert kept["label"][:].tolist() == [1, 0, 1] and kept.fields["label"].classes == ["3", "7"]


def test_other_fields_take_values_or_a_test():
    assert pets().filter(name=["a", "z"]).ids[:] == list("ADI")
    assert pets().filter(name="b", x=range(3, 9)).ids[:] == ["E"]
    assert pets().filter(label=lambda label: label != 0 and label in {0, 2}).ids[:] == list("CFI")
    assert pets().filter(x=lambda x: x > 6).ids[:] == list("HI")
    assert len(bl.Dataset({"p": np.float32([0.1, 0.2])}).filter(p=0.1)) == 1


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: pets().filter(), "filter takes"),
        (lambda: pets().filter(np.ones(9, bool)), r"ds\[mask\]"),
        (lambda: pets().filter(lambda row: row["label"] != "cat"), r"filter\(label=\['cat'\]\)"),
        (lambda: pets().filter(label=lambda label: label in ("cat", "dog")), "never equals 'cat'"),
        (lambda: pets().filter(lambda row: row["label"] in {"cat"}), r"filter\(label=\['cat'\]\)"),
        (lambda: pets().filter(lambda row: row["label"] not in {"dog"} and row["x"] > 3), "never equals 'dog'"),
        (lambda: pets().filter(label=lambda label: {"bird": True}.get(label, False)), "never equals 'bird'"),
        (lambda: pets().filter(label="cats"), "Did you mean 'cat'"),
        (lambda: pets().filter(label=3), "Unknown class"),
        (lambda: pets().filter(lable="cat"), "Did you mean 'label'"),
        (lambda: pets(["1", "10", "2"]).filter(label=[1, 2]), "Give names"),
        (lambda: bl.Dataset({"label": [0, 1]}).filter(label=[1, 5]), "No row has the label 5"),
        (lambda: bl.Dataset({"label": [0, 1]}).filter(label="cat"), "numbers"),
        (lambda: pets().filter(x="3"), "no row can have"),
        (lambda: pets().filter(x=None), "no row can have"),
        (lambda: pets().filter(name=b"c"), "no row can have"),
        (lambda: pets().filter(label=np.arange(9) < 4), r"ds\[mask\]"),
        (lambda: pets().filter(lambda row: None), "True or False"),
        (lambda: bl.Dataset({"t": [[1], [2, 3]]}).filter(t=1), "lambda"),
        (lambda: bl.pair(pets(), pets().select("x", "label").rename(x="y")).filter(y=1), "before bl.pair"),
        (lambda: pets().assign(y=[1, 2]), "'y' has 2 rows"),
        (lambda: pets().assign(y=len), "ds.map"),
        (lambda: pets().lengths("x"), "no length"),
    ],
)
def test_a_mistake_shows_the_way_on(attempt, message):
    with pytest.raises(bl.Error, match=message):
        attempt()


OBJECTS = [[0, 1, 1], [], [2], [1, 1], [2, 0]]


def scenes():
    labels = bl.Dataset({"labels": [np.array(row, np.int64) for row in OBJECTS]})["labels"]
    labels.field = labels.field.replace(kind="class", classes=["bird", "cat", "dog"])
    return bl.Dataset({"labels": labels})


@pytest.mark.parametrize(
    "test",
    [
        lambda labels: "cat" in labels,
        lambda labels: "cat" not in labels.tolist(),
        lambda labels: (labels != "cat").all(),
        lambda labels: np.isin(labels, ["cat", "dog"]).any(),
        lambda labels: any(label == "cat" for label in labels),
        lambda labels: bool({"cat"} & set(labels)),
    ],
)
def test_several_labels_a_row_are_not_compared_with_a_name(test):
    for attempt in lambda: scenes().filter(labels=test), lambda: scenes().filter(lambda row: test(row["labels"])):
        with pytest.raises(bl.Error, match=r"ds.fields\['labels'\].classes.index\('cat'\)"):
            attempt()


@pytest.mark.parametrize(
    "test",
    [
        lambda labels: 1 in labels,
        lambda labels: (labels != 1).sum() == 1,
        lambda labels: labels.max(initial=0) in {0, 1},
        lambda labels: np.isin(labels, [0, 2]).any(),
        lambda labels: set(labels) == {1},
        lambda labels: labels[::-1].tolist() == [0, 2],
        lambda labels: (list(labels), labels.sort(), list(labels))[2] == [0, 2],
        lambda labels: len(np.unique(labels)) > 1,
        lambda labels: "1" in labels.astype(str),
        lambda labels: "cat" in [["bird", "cat", "dog"][label] for label in labels],
    ],
)
def test_several_labels_a_row_act_as_a_plain_array(test):
    expected = [row for row in OBJECTS if test(np.array(row, np.int64))]
    assert [row["labels"].tolist() for row in scenes().filter(labels=test)] == expected != []


@pytest.mark.parametrize("collect", [iter, set, lambda values: dict(enumerate(values)).values()])
def test_values_may_come_in_any_collection(collect):
    assert pets().filter(x=collect([2, 5]))["x"][:].tolist() == [2, 5]


def test_assign_adds_and_replaces():
    ds = pets()
    changed = ds.assign(x=-np.arange(9), copy=ds["name"], label=[1] * 9)
    assert changed[2] == {"x": -2, "label": 1, "name": "c", "copy": "c"} and list(changed.fields)[-1] == "copy"
    assert changed.ids[:] == ds.ids[:] and changed.fields["label"].kind == "class" and ds[2]["x"] == 2


def test_assign_gives_one_value_to_every_row():
    tagged = pets().assign(source="web", weight=0.5, label=2)
    assert {(row["source"], row["weight"], row["label"]) for row in tagged} == {("web", 0.5, 2)} and len(tagged) == 9


def test_lengths_are_those_of_the_rows():
    ds = bl.Dataset({"t": [[1], [], [2, 3]], "text": ["", "é", "abc"], "fixed": np.zeros((3, 5))})[::-1]
    assert [ds.lengths(name).tolist() for name in ds.fields] == [[2, 0, 1], [3, 1, 0], [5, 5, 5]]
    assert ds.map(t=lambda t: np.tile(t, 2)).lengths("t").tolist() == [4, 0, 2] and ds[:0].lengths("t").shape == (0,)


def test_labels_are_found_by_number_in_sets_and_dicts():
    counts = Counter()

    def is_among_first_two(row):
        counts[row["label"]] += 1
        return counts[row["label"]] <= 2

    assert pets().filter(is_among_first_two).ids[:] == list("ABCDEF") and counts == {0: 3, 1: 3, 2: 3}
    assert pets().filter(lambda row: row["label"] in {1}).ids[:] == list("BEH")
    assert pets().filter(label={0: False, 1: True, 2: False}.__getitem__).ids[:] == list("BEH")

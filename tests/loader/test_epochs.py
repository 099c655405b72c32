"""Default seeds, peeking, and loops that are abandoned or nested."""

import json
import subprocess
import sys

import numpy as np
import pytest

import batchline as bl


def numbers(count=40):
    return bl.Dataset({"x": np.arange(count)})


def rows_of(batches):
    return [row for batch in batches for row in batch["x"].tolist()]


def seeded(seed=0, epoch=0, **options):
    loader = bl.Loader(numbers(), 4, shuffle=True, seed=seed, **options)
    loader.set_epoch(epoch)
    return loader


def test_a_loader_made_in_each_epoch_does_not_repeat_itself():
    epochs = [rows_of(bl.Loader(numbers(), 4, shuffle=True)) for _ in range(5)]
    assert epochs == [rows_of(seeded(seed)) for seed in range(5)]
    assert len(set(map(str, epochs))) == 5


def test_nor_do_its_crops_when_the_files_are_opened_again(tmp_path):
    np.save(tmp_path / "images.npy", np.random.default_rng(0).integers(0, 256, (30, 9, 9), np.uint8))
    batches = [bl.Loader(bl.open(tmp_path / "images.npy").map(image=bl.RandomCrop(3)), 30).peek() for _ in range(3)]
    assert len({batch["image"].tobytes() for batch in batches}) == 3


def test_seeds_are_counted_for_each_dataset_and_shard():
    def seed(ds, **options):
        return bl.Loader(ds, 4, shuffle=True, **options).seed

    assert [seed(numbers()), seed(numbers(), shard=False), seed(numbers()[::-1]), seed(numbers(41))] == [0, 1, 0, 0]
    ranks = [rows_of(bl.Loader(numbers(), 4, shuffle=True, shard=(rank, 2))) for _ in range(2) for rank in range(2)]
    assert ranks == [rows_of(seeded(seed, shard=(rank, 2))) for seed in range(2) for rank in range(2)]
    assert [seed(numbers(), seed=7), bl.Loader(numbers(), 4).seed, seed(numbers())] == [7, 0, 2]


def test_new_labels_do_not_restart_the_seeds():
    datasets = [bl.Dataset({"x": np.arange(9), "label": np.arange(9) % classes}) for classes in (2, 3)]
    assert [bl.Loader(ds, 4, shuffle=True).seed for ds in datasets] == [0, 1]


def test_every_run_of_a_program_gets_the_same_seeds():
    script = (
        "import batchline as bl; print([bl.Loader(bl.Dataset({'x': range(9)}), 9, shuffle=True).peek() for _ in 'abc'])"
    )
    first, second = (subprocess.check_output([sys.executable, "-c", script]) for _ in range(2))
    assert first == second and len(set(first.strip(b"[]\n").split(b"}, "))) == 3


def test_a_state_brings_its_seed_and_the_series_goes_on_from_it():
    stopped = seeded(3)
    next(iter(stopped))
    state = json.loads(json.dumps(stopped.state_dict()))
    resumed = bl.Loader(numbers(), 4, shuffle=True)
    resumed.load_state_dict(state)
    assert rows_of(resumed) == rows_of(seeded(3))[4:]
    assert bl.Loader(numbers(), 4, shuffle=True).seed == 4
    with pytest.raises(bl.Error, match="another seed"):
        seeded(2).load_state_dict(state)


@pytest.mark.parametrize("options", [{}, {"shard": (1, 2)}, {"last": "roll_over"}, {"on_error": "skip"}])
def test_peek_changes_nothing(options):
    loader, untouched = seeded(**options), seeded(**options)
    for _ in range(2):
        first, state = loader.peek(), loader.state_dict()
        assert (state, loader.stats()["batches"]) == (untouched.state_dict(), untouched.stats()["batches"])
        batches = [batch for batch in loader if loader.peek()]
        assert rows_of(batches) == rows_of(untouched) and rows_of([first]) == rows_of(batches[:1])


def test_peek_at_an_empty_epoch_raises():
    with pytest.raises(bl.Error, match="no batch"):
        bl.Loader(numbers(3), 4, last="discard").peek()


@pytest.mark.parametrize("count", [40, 8])
@pytest.mark.parametrize("order", [{"shuffle": True}, {"weights": "ones"}])
def test_a_loop_after_an_abandoned_one_raises_on_several_ranks(order, count):
    order = {"weights": np.ones(count)} if "weights" in order else order
    loader = bl.Loader(numbers(count), 4, shard=(0, 2), **order)
    next(iter(loader))
    with pytest.raises(bl.Error, match=r"peek\(\).*set_epoch"):
        list(loader)
    loader.set_epoch(0)
    assert len(list(loader)) == len(list(loader)) == len(loader)


def test_a_break_is_harmless_where_the_ranks_cannot_disagree():
    for loader in bl.Loader(numbers(), 4, shard=(0, 2)), seeded():
        next(iter(loader))
        assert len(list(loader)) == len(loader)
    loader = seeded(shard=(0, 2))
    for _ in range(2):
        for step, _ in enumerate(loader, 1):
            if step == len(loader):
                break
    assert loader.state_dict()["epoch"] == 2


def test_a_look_inside_the_loop_leaves_the_loops_place():
    loader, untouched, looks = seeded(), seeded(), []
    for _ in range(2):
        for batch, expected in zip(loader, untouched, strict=True):
            looks.append(str(next(iter(loader))))
            assert rows_of([batch]) == rows_of([expected])
            assert loader.state_dict() == untouched.state_dict()
    assert len(set(looks)) == 20


def test_a_look_inside_the_loop_raises_on_several_ranks():
    loader = seeded(shard=(0, 2))
    with pytest.raises(bl.Error, match="peek"):
        for _ in loader:
            next(iter(loader))


def test_an_iterator_that_is_kept_does_not_freeze_later_epochs():
    loader = seeded()
    kept = iter(loader)
    next(kept)
    assert [rows_of(loader) for _ in range(2)] == [rows_of(seeded(epoch=epoch)) for epoch in (1, 2)]
    for step, _ in enumerate(loader):
        if step == 2:
            break
    assert (loader.state_dict()["epoch"], loader.state_dict()["rows"]) == (3, 12)


def test_an_epoch_chosen_inside_the_loop_is_the_next():
    loader = seeded()
    for step, _ in enumerate(loader):
        if step == 1:
            loader.set_epoch(5)
    assert rows_of(loader) == rows_of(seeded(epoch=5))


def test_an_iterator_that_is_advanced_between_the_loops_does_not_freeze_them():
    loader = seeded()
    kept = iter(loader)
    assert len({str(rows_of(loader)) for _ in range(4) if next(kept)}) == 4


def test_a_loader_that_one_rank_makes_for_a_look_does_not_shift_its_seeds():
    def loader(rank):
        return bl.Loader(numbers(), 4, shuffle=True, shard=(rank, 2))

    looked_at = loader(0)
    looked_at.peek()
    assert sorted(rows_of(loader(0)) + rows_of(loader(1))) == list(range(40))
    next(iter(loader(0)))
    with pytest.raises(bl.Error, match="peek"):
        list(loader(0))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(("workers", "options"), [(2, {}), (1, {"shuffle": True})])
@pytest.mark.posix("fork")
def test_a_loader_inside_the_workers_of_a_data_loader_raises(workers, options):
    data = pytest.importorskip("torch").utils.data
    loader = bl.Loader(numbers(), 4, **options)

    class Batches(data.IterableDataset):
        def __iter__(self):
            return iter(loader)

    with pytest.raises(bl.Error, match="num_workers=0"):
        list(data.DataLoader(Batches(), batch_size=None, num_workers=workers, multiprocessing_context="fork"))
    assert len(list(data.DataLoader(Batches(), batch_size=None))) == 10

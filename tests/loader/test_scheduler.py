import pytest

from batchline.loader.scheduler import TaskCost, ThreadTrials


def alone_share(trials, alone_seconds, crowded_seconds, tasks):
    choices = []
    for _ in range(tasks):
        choices.append(trials.is_alone)
        trials.note([TaskCost(alone_seconds if trials.is_alone else crowded_seconds, 4)], 4)
    return sum(choices) / tasks


@pytest.mark.parametrize(("alone", "crowded", "share"), [(1e-4, 1e-3, 1), (1e-4, 2e-4, 0), (1e-4, 4.2e-4, 0)])
def test_the_faster_way_is_kept(alone, crowded, share):
    assert alone_share(ThreadTrials(), alone, crowded, 5000) == pytest.approx(share, abs=0.02)


def test_costly_steps_never_run_alone():
    assert alone_share(ThreadTrials(), 0.02, 1, 500) == 0
    trials = ThreadTrials()
    alone_share(trials, 1e-4, 1e-3, 5000)
    assert trials.is_alone and alone_share(trials, 0.02, 0.02, 50) < 0.1

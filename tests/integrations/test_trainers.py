"""The manual's recipes for the Hugging Face Trainer, accelerate and Fabric, on two ranks."""

import importlib.util
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import batchline as bl

for module in "accelerate", "lightning", "transformers":
    if not importlib.util.find_spec(module):
        pytest.skip(f"needs {module}", allow_module_level=True)

ROWS, VALIDATION_ROWS, STEPS = 29, 19, 5
RECIPES = pytest.mark.parametrize("recipe", ["accelerate", "Lightning Fabric", "Hugging Face Trainer"])
IS_RIGHT = np.arange(VALIDATION_ROWS) % 2 == np.arange(VALIDATION_ROWS) % 3


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trainers")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    settings = {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1"}
    result = subprocess.run(
        [sys.executable, *launch, Path(__file__).with_name("trainers_job.py"), folder],
        env=os.environ | settings | {"ACCELERATE_USE_CPU": "true"},
        capture_output=True,
        text=True,
        timeout=500,
    )
    assert result.returncode == 0, result.stderr[-6000:]
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]


def assert_epochs_are_whole_and_new(steps_by_rank, rows, steps):
    visits = [first + second for first, second in zip(*steps_by_rank, strict=True)]
    epochs = np.array([np.concatenate(visits[start : start + steps]) for start in range(0, len(visits), steps)])
    assert len(epochs) > 1 and (np.sort(epochs[..., 0]) == np.arange(rows)).all()
    assert len(np.unique(epochs[..., 0], axis=0)) == len(epochs)
    assert len(np.unique(epochs[..., 1])) == len(epochs) * rows


@RECIPES
def test_each_epoch_has_every_row_once_with_new_draws(ranks, recipe):
    assert_epochs_are_whole_and_new([rank[recipe][0]["seen"] for rank in ranks], ROWS, STEPS)


@RECIPES
def test_a_run_resumes_inside_an_epoch(ranks, recipe):
    saved_at = 8 if recipe == "Hugging Face Trainer" else 7  # which counts its steps across epochs
    for rank in ranks:
        whole, stopped, resumed = (run["seen"] for run in rank[recipe])
        assert (len(whole), stopped, resumed) == (3 * STEPS, whole[:8], whole[saved_at:])


@RECIPES
def test_the_score_is_exact(ranks, recipe):
    assert [rank[recipe][0]["accuracy"] for rank in ranks] == pytest.approx([IS_RIGHT.mean()] * 2)


def test_the_trainers_loss_leaves_filler_out(ranks):
    loss = np.log(np.exp(5) + 2) - 5 * IS_RIGHT.mean()
    assert ranks[0]["Hugging Face Trainer"][0]["loss"] == pytest.approx(loss, 1e-5)


def test_the_stock_trainer_takes_a_dataset(ranks):
    assert_epochs_are_whole_and_new([rank["stock"] for rank in ranks], 24, 4)


def test_accumulation_ends_with_the_epoch(ranks):
    assert ranks[0]["mistakes"]["synced"] == [False, True, False, True, True] * 2


def test_batches_that_cannot_be_gathered_raise(ranks):
    for rank in ranks:
        assert ['last="pad"' in message for message in rank["mistakes"]["uneven"]] == [True] * 5
        assert rank["mistakes"]["counts"] == [ROWS, 28, ROWS]
        *refusals, count = rank["mistakes"]["budgets"]
        assert ["max_tokens" in message for message in refusals] == [True] * 3 and count == 29


def test_filler_is_not_gathered_in_one_process():
    from accelerate import Accelerator

    accelerator, loader = Accelerator(cpu=True), bl.Loader(bl.Dataset({"x": range(5)}), 3, last="pad", to="torch")
    assert [accelerator.gather_for_metrics(batch["x"]).tolist() for batch in loader] == [[0, 1, 2], [3, 4]]
    assert not accelerator.gradient_state.in_dataloader


def test_skipping_and_sharding_twice_raise(ranks):
    skipping, sharding = ranks[1]["mistakes"]["errors"]
    assert "register_for_checkpointing" in skipping and "rows would be lost" in sharding


@pytest.mark.filterwarnings("ignore")
def test_the_trainer_uses_or_refuses_all_that_it_is_given(tmp_path):
    import torch
    import transformers

    from batchline.integrations.transformers import Trainer

    class Model(torch.nn.Linear):
        def forward(self, pixel_values, labels):
            return {"loss": self.weight.sum()}

    def batch(ds, kind=Trainer, **options):
        args = transformers.TrainingArguments(tmp_path, use_cpu=True)
        return next(iter(kind(Model(1, 1), args, train_dataset=ds, **options).get_train_dataloader()))

    ds = bl.Dataset({"pixel_values": np.ones((8, 3, 4, 4), np.float32), "label": np.arange(8) % 2, "id": range(8)})
    mixing = {"batch_ops": [bl.MixUp(1.0)]}
    assert {name: value.shape[1:] for name, value in batch(ds, loader_options=mixing).items()} == {
        "pixel_values": (3, 4, 4),
        "labels": (2,),
    }
    narrow = ds.map(label=bl.Cast("int32")).rename(label="label_ids")
    assert batch(narrow)["labels"].dtype == torch.int64
    assert batch(ds, data_collator=lambda samples: {"count": len(samples)}) == {"count": 8}
    for message, given, options in [
        ("would go unused", ds, {"data_collator": list, "loader_options": mixing}),
        ("Rename its fields", ds.rename(pixel_values="image"), {}),
        ("say what pads it", bl.Dataset({"pixel_values": [1, 2], "labels": [[1], [1, 2]]}), {}),
        ("integrations.transformers.Trainer", bl.Loader(ds, 2), {"kind": transformers.Trainer}),
    ]:
        with pytest.raises(bl.Error, match=message):
            batch(given, **options)

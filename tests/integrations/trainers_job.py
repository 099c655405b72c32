"""What each rank runs under torchrun: `trainers_job.py FOLDER`. It runs the manual's recipes, whole and broken off."""

import itertools
import json
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
import transformers
from accelerate import Accelerator

import batchline as bl
from batchline.loader import seeds

PAGE = (Path(__file__).parents[2] / "docs/reference/pytorch.md").read_text()
ROWS, VALIDATION_ROWS, STOP = 29, 19, 8  # with batches of 3 on 2 ranks, an epoch has 5 steps
RANK = int(os.environ["RANK"])


def dataset(count):
    """An image holds its row's number, and a draw."""
    ds = bl.Dataset({"image": np.float32([[row, 0] for row in range(count)]), "label": np.arange(count) % 3})
    return ds.map(image=bl.Apply(lambda x, rng: np.float32([x[0], rng.random()]), rng=True))


class Model(torch.nn.Module):
    """Answers with the parity of the row's number, so its score is known."""

    def __init__(self, stop=None):
        super().__init__()
        self.bias, self.seen, self.stop = torch.nn.Parameter(torch.zeros(3)), [], stop

    def forward(self, pixel_values, labels=None):
        if self.training:
            if len(self.seen) == self.stop:
                raise InterruptedError
            self.seen.append(pixel_values.tolist())
        logits = 5 * torch.nn.functional.one_hot(pixel_values[:, 0].long() % 2, 3) + 0 * self.bias
        return logits if labels is None else {"loss": torch.nn.functional.cross_entropy(logits, labels), "y": logits}


def run(heading, folder, stop=None):
    seeds._next_seeds.clear()  # as in a new program
    seeds._abandoned.clear()
    folder.mkdir(exist_ok=True)
    model = Model(stop)
    names = {"bl": bl, "os": os, "torch": torch, "model": model, "optimizer": torch.optim.SGD(model.parameters(), 0.1)}
    names |= {"train": dataset(ROWS), "val": dataset(VALIDATION_ROWS), "folder": str(folder)}
    names |= {"EPOCHS": 3, "BATCH": 3, "SAVE_STEPS": 2, "DEVICES": 2}
    torch.distributed.barrier()
    with suppress(InterruptedError):
        exec(re.search(f"### {heading}\n+```python\n(.*?)```", PAGE, re.DOTALL)[1], names)
    loss = names["trainer"].evaluate()["eval_loss"] if "trainer" in names else None
    return {"seen": model.seen, "accuracy": names.get("accuracy"), "loss": loss}


def stock_trainer(folder):
    model = Model()
    args = transformers.TrainingArguments(folder, num_train_epochs=2, per_device_train_batch_size=3, save_strategy="no")
    transformers.Trainer(model, args, train_dataset=dataset(24).rename(image="pixel_values")).train()
    return model.seen


def with_accelerate():
    accelerator = Accelerator(gradient_accumulation_steps=2)
    loader, synced = accelerator.prepare(bl.Loader(dataset(ROWS), 3, shard=True, to="torch")), []
    for _ in itertools.chain(loader, loader):
        with accelerator.accumulate():
            synced.append(accelerator.sync_gradients)

    def gathered(count, pick=lambda labels: labels, **options):
        try:
            batches = bl.Loader(dataset(count), 3, shard=True, to="torch", **options)
            return sum(len(accelerator.gather_for_metrics(pick(batch["label"]))) for batch in batches)
        except bl.Error as error:
            return str(error)

    uneven = [gathered(ROWS), gathered(ROWS, shuffle=True, seed=0), gathered(5), gathered(7), gathered(9)]
    counts = [gathered(ROWS, last="pad"), gathered(28), gathered(ROWS, torch.Tensor.tolist, last="keep")]

    def by_budget(**options):
        ds = bl.Dataset({"tokens": [np.arange(length) for length in range(1, 30)]})
        try:
            batches = bl.Loader(ds, 8, shard=True, buckets=bl.Buckets("tokens", max_tokens=60), **options)
            return sum(len(accelerator.gather_for_metrics(batch["tokens_length"].tolist())) for batch in batches)
        except bl.Error as error:
            return str(error)

    budgets = [by_budget(), by_budget(last="pad"), by_budget(shuffle=True, seed=0), by_budget(last="keep")]

    class Wrapper(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(loader)

    wrapped = torch.utils.data.DataLoader(Wrapper(), 1)
    mistakes = [accelerator.skip_first_batches(loader, 2), accelerator.prepare(wrapped, device_placement=[False])]
    errors = []
    for mistake in mistakes:
        try:
            list(iter(mistake))
        except bl.Error as error:
            errors.append(str(error))
    return {"synced": synced, "errors": errors, "uneven": uneven, "counts": counts, "budgets": budgets}


if __name__ == "__main__":
    root, results = Path(sys.argv[1]), {}
    Accelerator()
    for heading in "accelerate", "Lightning Fabric", "Hugging Face Trainer":
        whole, broken = root / f"{heading} whole", root / f"{heading} broken"
        results[heading] = [run(heading, whole), run(heading, broken, STOP), run(heading, broken)]
    results |= {"stock": stock_trainer(root / "stock"), "mistakes": with_accelerate()}
    (root / f"{RANK}.json").write_text(json.dumps(results))

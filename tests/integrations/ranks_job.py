"""What each rank runs under torchrun: `ranks_job.py train|evaluate FOLDER [STEP TO BE KILLED AT]`."""

import json
import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist

import batchline as bl

GLOBAL_BATCH = 12
EPOCHS = 2


def dataset(folder):
    ds = bl.open(folder / "records.bin", layout="label:u1,image:u1[6,5]:HW").with_index()
    return ds.map(image=[bl.RandomCrop((6, 5), padding=1), bl.RandomFlip(), bl.Normalize(), bl.Reshape(-1)])


def total(tensor):
    dist.all_reduce(tensor)
    return tensor


def train(folder, model, kill_at=None):
    rank, ranks = dist.get_rank(), dist.get_world_size()
    loader = bl.Loader(dataset(folder), GLOBAL_BATCH // ranks, shuffle=True, shard=True, to="torch")
    checkpoint = folder / "checkpoint.pt"
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        loader.load_state_dict(saved["loader"])
    model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    steps = 0
    for epoch in range(loader.state_dict()["epoch"], EPOCHS):
        loader.set_epoch(epoch)
        for batch in loader:
            loss = torch.nn.functional.cross_entropy(model(batch["image"]), batch["label"], reduction="sum")
            optimizer.zero_grad()
            (loss * ranks / total(torch.tensor(len(batch["label"])))).backward()
            optimizer.step()
            with open(folder / f"seen-{rank}.jsonl", "a") as log:
                print(json.dumps([epoch, batch["index"].tolist()]), file=log)
            if rank == 0:
                torch.save({"model": model.module.state_dict(), "loader": loader.state_dict()}, checkpoint)
            dist.barrier()
            steps += 1
            if str(steps) == kill_at:
                os.kill(os.getpid(), signal.SIGKILL)


def evaluate(folder, model):
    results = {}
    for last in "keep", "pad":
        sums = torch.zeros(2, dtype=torch.int64)
        for batch in bl.Loader(dataset(folder), 4, shard=True, last=last, to="torch"):
            real = batch.get("_mask", torch.ones(len(batch["label"]), dtype=torch.bool))
            right = model(batch["image"]).argmax(1) == batch["label"]
            sums += total(torch.stack([real.sum(), (right & real).sum()]))  # an uneven step count would hang here
        results[last] = sums.tolist()
    if dist.get_rank() == 0:
        (folder / "score.json").write_text(json.dumps(results))


if __name__ == "__main__":
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    {"train": train, "evaluate": evaluate}[sys.argv[1]](Path(sys.argv[2]), torch.nn.Linear(30, 3), *sys.argv[3:])
    dist.destroy_process_group()

"""A Lightning job on two CPU devices, which writes down the rows that each rank trains and validates on."""

import json
import sys
from pathlib import Path

import lightning
import numpy as np
import torch

import batchline as bl


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.steps, self.validated = torch.nn.Linear(1, 1), [], []

    def training_step(self, batch):
        self.steps.append([self.current_epoch, batch["index"].tolist()])
        return self.layer(batch["x"]).square().mean()

    def validation_step(self, batch):
        self.validated += batch["index"].tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def fit(folder, name, checkpoint=None):
    ds = bl.Dataset({"x": np.ones((29, 1), np.float32)}).with_index()
    saving = lightning.pytorch.callbacks.ModelCheckpoint(folder / name, "{step}", every_n_train_steps=2, save_top_k=-1)
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        max_epochs=3,
        callbacks=[saving],
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
    )
    model = Model()
    train, val = (bl.Loader(ds, 4, shuffle=shuffle, shard=True, to="torch") for shuffle in (True, False))
    trainer.fit(model, train, val, ckpt_path=checkpoint and folder / "whole" / checkpoint)
    (folder / f"{name}-{trainer.global_rank}.json").write_text(json.dumps([model.steps, model.validated]))


if __name__ == "__main__":
    fit(Path(sys.argv[1]), "whole")
    for step in (4, 6):
        fit(Path(sys.argv[1]), f"from-{step}", f"step={step}.ckpt")

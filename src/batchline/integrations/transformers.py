"""Hugging Face's Trainer, fed by Loaders."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import torch
import transformers
from accelerate.utils import recursively_apply
from transformers.trainer_utils import unwrap_peft_model

from batchline.core.errors import Error, listed
from batchline.dataset.dataset import Dataset
from batchline.loader.batches import MASK
from batchline.loader.loader import Loader

EVALUATION_OPTIONS = ("threads", "dtype", "memory_format")
LABELS = ("label", "label_ids")  # what the default collator renames to `labels`


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """A `transformers.Trainer` that reads each `bl.Dataset` through a Loader, with the settings of its `args`.

    For another trainer, write `class Mine(Trainer, Seq2SeqTrainer)`.

    Args:
        loader_options: More arguments for the training Loader, such as `batch_ops`. Evaluation shares its `threads`,
            `dtype` and `memory_format`.
    """

    def __init__(self, *arguments: Any, loader_options: Mapping[str, Any] | None = None, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.loader_options = dict(loader_options or {})

    def get_train_dataloader(self) -> Any:
        args = self.args
        if not self._feeds(self.train_dataset):
            if self.loader_options:
                raise Error(
                    "loader_options would go unused: they need a bl.Dataset, the default data_collator, random or "
                    "sequential sampling, and plain data parallelism."
                )
            return super().get_train_dataloader()
        options = {
            "shuffle": args.train_sampling_strategy == "random",
            "seed": args.seed if args.data_seed is None else args.data_seed,
            "last": "discard" if args.dataloader_drop_last else "keep",
        }
        # Only this total follows auto_find_batch_size.
        size = self.get_total_train_batch_size(args) // (args.gradient_accumulation_steps * args.world_size)
        return self._batches(self.train_dataset, size, options | self.loader_options, is_masked=False)

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if not isinstance(dataloader, TrainerBatches):
            return super().get_resumed_dataloader(dataloader, num_batches)
        dataloader.batches_done = num_batches
        return dataloader

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        ds = self.eval_dataset if eval_dataset is None else eval_dataset
        ds = self.eval_dataset[ds] if isinstance(ds, str) else ds
        return self.get_test_dataloader(ds) if self._feeds(ds) else super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if not self._feeds(test_dataset):
            return super().get_test_dataloader(test_dataset)
        options = {name: value for name, value in self.loader_options.items() if name in EVALUATION_OPTIONS}
        options |= {"seed": self.args.seed, "last": "pad"}
        return self._batches(test_dataset, self.args.eval_batch_size, options, is_masked=True)

    def prediction_step(self, model: Any, inputs: Any, *arguments: Any, **options: Any) -> Any:
        """Keeps filler rows out of the loss. The ranks must still gather as many rows each, which accelerate trims."""
        mask = inputs.pop(MASK, None)
        if mask is None or mask.all() or not mask.any():
            return super().prediction_step(model, inputs, *arguments, **options)
        real = int(mask.sum())
        inputs = {name: values[:real] for name, values in inputs.items()}
        loss, *outputs = super().prediction_step(model, inputs, *arguments, **options)
        return loss, *recursively_apply(lambda rows: rows[torch.arange(len(mask)) % real], outputs)

    def _feeds(self, ds: Any) -> bool:
        """Otherwise the Trainer's own DataLoader reads the dataset, as it must to call a collator on samples."""
        collator, args = self.data_collator, self.args
        return (
            isinstance(ds, Dataset)
            and (collator is transformers.default_data_collator or type(collator) is transformers.DefaultDataCollator)
            and args.train_sampling_strategy in ("random", "sequential")
            and self.get_tp_size() * self.get_cp_size() * self.get_sp_size() == 1
            and not self.accelerator.split_batches
        )

    def _batches(self, ds: Dataset, size: int, options: dict[str, Any], *, is_masked: bool) -> "TrainerBatches":
        taken = [*inspect.signature(unwrap_peft_model(self.model).forward).parameters, *LABELS, *self.label_names]
        names = [name for name in ds.fields if name in taken or not self.args.remove_unused_columns]
        if not set(names) - {*LABELS, "labels"}:
            raise Error(
                f"The model takes {listed(dict.fromkeys(taken))}, and the dataset has {listed(ds.fields)}. "
                'Rename its fields, as in ds.rename(image="pixel_values").'
            )
        for name in names if options.get("ragged") != "list" else ():
            if ds.fields[name].is_padded and ds.fields[name].padding is None:
                raise Error(
                    f"The field {name!r} varies in length, so say what pads it: ds.map({name}=bl.Pad(value=...)), with "
                    "-100 for labels and 0 for an attention_mask. Or give the Trainer a data_collator."
                )
        ds = ds if options.keys() & {"weights", "order", "buckets"} else ds.select(*names)  # those may read others
        loader = Loader(ds, size, **{"shard": True, "to": "torch", "device": self.args.device} | options)
        return TrainerBatches(loader, [*names, MASK] if is_masked else names)


class TrainerBatches:
    """A Loader as the Trainer uses one. Batches hold only `names`, with labels as the default collator's."""

    def __init__(self, loader: Loader, names: list[str]) -> None:
        self.loader, self.dataset, self.names = loader, loader.dataset, names
        self.batches_done = 0  # of the next epoch, by the run that is being resumed

    def set_epoch(self, epoch: int) -> None:
        self.loader.set_epoch(epoch)
        self.loader.skip(self.batches_done)
        self.batches_done = 0

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in self.loader:
            inputs = {name: batch[name] for name in self.names}
            for name in inputs.keys() & LABELS:
                inputs["labels"] = labels = inputs.pop(name)
                if isinstance(labels, torch.Tensor):
                    inputs["labels"] = labels.float() if labels.is_floating_point() else labels.long()
            yield inputs

"""What code that was written for PyTorch's DataLoader does to a Loader, and the answer to each."""

import inspect
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

from batchline.core.errors import Error

_OWN_THREADS = "Leave it out: batches are made ahead, and in order, by the Loader's own threads."
_ORDERS = (
    "Write shuffle=True, weights=..., or shard=True in place of a random, weighted or distributed sampler; buckets=... "
    "or order=... to choose the rows of each batch; and ds[rows] for a subset."
)
_SEEDS = "Write seed=..., which fixes the order and every random draw."
_PINNING = 'Write to="torch", device="cuda", which copies each batch ahead, through pinned memory.'
DATALOADER_ARGUMENTS = {
    "num_workers": "Leave it out to use all cores, or write threads={value}.",
    "drop_last": 'Write last="discard" to drop a short last batch. Without that, it is kept.',
    "collate_fn": (
        'Batches are stacked, and padded where lengths vary. Write ragged="list" for lists as detectors take them, '
        'batch_ops=[...] for MixUp or a function of your own on each batch, and unpack=("image", "label") for tuples.'
    ),
    "pin_memory": _PINNING,
    "pin_memory_device": _PINNING,
    "sampler": _ORDERS,
    "batch_sampler": _ORDERS,
    "generator": _SEEDS,
    "worker_init_fn": _SEEDS,
    "transform": "Give it to the dataset: ds.map(image=transform).",
    **dict.fromkeys(
        ("persistent_workers", "prefetch_factor", "multiprocessing_context", "timeout", "in_order"), _OWN_THREADS
    ),
}
TRAINER = "For Hugging Face's Trainer, give the Dataset to batchline.integrations.transformers.Trainer."
NOT_A_DATASET = (
    "A Loader is not a dataset, and has no [i]: it takes the place of PyTorch's DataLoader, so loop over it directly. "
    f"To look at a batch, use loader.peek(). {TRAINER}"
)
_UNEVEN = (
    "The ranks' {} differ in size, so accelerate cannot gather their rows. For gather_for_metrics, {}give the "
    'Loader last="pad". If you only reduce sums, or gather single numbers or objects, say last="keep".'
)
UNEVEN_END = _UNEVEN.format("last batches", "")
UNEVEN_BUDGET = _UNEVEN.format("batches by budget", "leave max_tokens and max_seconds out of Buckets, and ")


def refuse_arguments(arguments: Mapping[str, Any]) -> None:
    """Raise for arguments that a Loader does not have, with its own spelling of those that DataLoader has."""
    for name in arguments:
        if name not in DATALOADER_ARGUMENTS:
            raise TypeError(f"Loader() got an unexpected keyword argument {name!r}")
    if arguments:
        lines = [f"{name}=: {DATALOADER_ARGUMENTS[name].format(value=value)}" for name, value in arguments.items()]
        raise Error("\n  ".join(["A Loader spells DataLoader's arguments in its own way.", *lines]))


def refuse_other_data(ds: object) -> NoReturn:
    """Raise for a first argument that is not a Dataset."""
    if any(base.__module__.startswith("torch.utils.data") for base in type(ds).__mro__):
        raise Error(f"{type(ds).__name__} is PyTorch's. Write bl.Loader(bl.from_torch(dataset), ...).")
    is_from_split = isinstance(ds, Mapping | str)  # `train, val = ds.split(...)` gives the two names
    hint = ' ds.split(...) returns a dict, so pass one part: parts["train"].' if is_from_split else ""
    raise Error(f"A Loader takes a Dataset, from bl.open(path) or bl.Dataset({{...}}), not {ds!r:.80}.{hint}")


class NoBatchSampler:
    """Stands for `loader.batch_sampler`. Lightning only looks at it, and accelerate makes a DataLoader of it."""

    def __iter__(self) -> NoReturn:
        raise Error(
            "A Loader has no batch sampler to make a DataLoader of, as skip_first_batches does. To resume, call "
            f"accelerator.register_for_checkpointing(loader) before load_state, or loader.skip(batches). {TRAINER}"
        )

    __len__ = __iter__

    def __bool__(self) -> bool:
        return False


def refuse_second_sharding() -> None:
    """Raise if accelerate is dealing this rank's batches out again, which loses all but one rank's share of them."""
    if "accelerate.data_loader" in sys.modules and _is_called_by("DataLoaderDispatcher.", "IterableDatasetShard."):
        raise Error(
            "This Loader reads one rank's rows, and accelerate is dividing its batches among the ranks again, so "
            f"rows would be lost. Loop over the Loader itself, with no DataLoader around it. {TRAINER}"
        )


def _is_called_by(*names: str) -> bool:
    frames = traceback.walk_stack(inspect.currentframe())
    return any(frame.f_code.co_qualname.startswith(names) for frame, _ in frames)


class LoopStatus:
    """What accelerate asks of the running loader, in `gather_for_metrics` and `accumulate`."""

    remainder = 0  # the rows of the last step, over all ranks, that are no filler; 0 for all
    is_at_end = False
    unevenness = ""  # the message, if the ranks' batches differ in size
    is_gathered_unevenly = False

    @property
    def end_of_dataloader(self) -> bool:
        """`gather_for_metrics` asks after each gather, and hides what this raises, so the Loader's next step does."""
        if self.unevenness and _is_called_by("Accelerator.gather_for_metrics"):
            self.is_gathered_unevenly = True
        return self.is_at_end

    def expect_uneven(self, message: str, *, may_gather_at_once: bool) -> None:
        """Gathering unequal batches hangs or aborts. If the first are such, there is no earlier gather to notice."""
        self.unevenness = message
        if (
            may_gather_at_once
            and "accelerate.state" in sys.modules
            and sys.modules["accelerate.state"].is_initialized()
        ):
            raise Error(message)


@contextmanager
def loop_status(is_shown: bool) -> Iterator[LoopStatus]:
    """A loop's status. If it `is_shown`, accelerate sees it, as it does its own loaders'."""
    status = LoopStatus()
    if not (is_shown and "accelerate.state" in sys.modules):
        yield status
        return
    state = sys.modules["accelerate.state"].GradientState()
    state.dataloader_references += [status]
    try:
        yield status
    finally:
        if state.initialized:
            state.dataloader_references = [other for other in state.dataloader_references if other is not status]

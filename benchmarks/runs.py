"""Short spellings of the runs that jobs are made of."""

from collections.abc import Callable

from benchmarks.running import Row, Run

SAME = 0.9  # the target for two figures that should be equal, leaving room for noise


def ours_in(module: str) -> Callable[..., Run]:
    """Spells runs of this module's functions, which use batchline."""

    def run(function: str, *arguments: object, name: str = "batchline", environment: str | None = None) -> Run:
        return Run(name, f"{module}.{function}", arguments, environment)

    return run


def peers_in(module: str) -> Callable[..., Run]:
    """Spells runs of this module's functions, each with the name of its peer."""
    return lambda name, function, *arguments: Run(name, f"{module}.{function}", arguments, "torch")


ours, limits = ours_in("ours"), ours_in("limits")
plain, torch = peers_in("plain"), peers_in("torch_data")


def mlx(function: str) -> Run:
    return Run("mlx-data", f"mlx_data.{function}", (), "torch")


def tf(function: str) -> Run:
    return Run("tf.data", f"tf_data.{function}", (), "tf")


def launch(run: Run, *, first: bool = False) -> Run:
    return run.but(measure="first_batch", first_launch=first)


def training(run: Run) -> Run:
    return run.but(measure="training_rate", environment="torch")


def single_op_rows(our_module: str, peer_module: str, names: tuple[str, ...]) -> list[Row]:
    """A row for each op of the two modules' `single_ops`."""
    runs = ours_in(our_module)("single_ops", *names), peers_in(peer_module)("albumentations", "single_ops", *names)
    return [Row(f"`{name}` alone, on one thread", *runs, 1, figure=name) for name in names]

"""Short spellings of the runs that jobs are made of."""

from benchmarks.running import Run

SAME = 0.9  # the target for two figures that should be equal, leaving room for noise


def ours(function: str, *arguments: object, name: str = "batchline") -> Run:
    return Run(name, f"ours.{function}", arguments)


def limits(function: str, *arguments: object, name: str = "batchline", environment: str | None = None) -> Run:
    return Run(name, f"limits.{function}", arguments, environment)


def plain(name: str, function: str, *arguments: object) -> Run:
    return Run(name, f"plain.{function}", arguments, "torch")


def torch(name: str, function: str, *arguments: object) -> Run:
    return Run(name, f"torch_data.{function}", arguments, "torch")


def mlx(function: str) -> Run:
    return Run("mlx-data", f"mlx_data.{function}", (), "torch")


def tf(function: str) -> Run:
    return Run("tf.data", f"tf_data.{function}", (), "tf")


def launch(run: Run, *, first: bool = False) -> Run:
    return run.but(measure="first_batch", first_launch=first)


def training(run: Run) -> Run:
    return run.but(measure="training_rate", environment="torch")

"""Jobs for programs that keep their PyTorch dataset or transform."""

from benchmarks.running import Job, Row, Run

SEEDING = "`bl.from_torch` seeds three random generators for each row, so that its draws repeat."


def row(title: str, function: str, target: float, drawback: str | None = None) -> Row:
    subject = f"pytorch_users.{function}"
    ours, peer = Run("batchline", subject, (True,), "torch"), Run("DataLoader", subject, (False,), "torch")
    return Row(title, ours, peer, target, drawback=drawback)


# fmt: off
JOBS = {
    "opaque-photos": Job("photos", [row("Your own PyTorch `Dataset` class, on photos", "opaque_photos", 1)]),
    "opaque-cifar": Job("cifar", [
        row("Your own PyTorch `Dataset` class, on 32-pixel pictures", "opaque_cifar", 1, SEEDING),
        row("Your own PyTorch `Dataset` class, which only indexes tensors", "opaque_rows", 1),
    ]),
    "timm": Job("photos", [row("timm's `rand-m9-mstd0.5` on an `ImageFolder`", "timm_folder", 4)]),
}

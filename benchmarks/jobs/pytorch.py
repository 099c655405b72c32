"""Jobs for programs that keep their PyTorch dataset or transform."""

from benchmarks.running import Job, Row, Run


def row(title: str, function: str, target: float) -> Row:
    subject = f"pytorch_users.{function}"
    return Row(
        title, Run("batchline", subject, (True,), "torch"), Run("DataLoader", subject, (False,), "torch"), target
    )


JOBS = {
    "opaque-photos": Job("photos", [row("An opaque dataset of photos, on two workers", "opaque_photos", 1)]),
    "opaque-cifar": Job(
        "cifar",
        [
            row("An opaque dataset of small pictures, on two workers", "opaque_cifar", 1),
            row("An opaque dataset that only indexes tensors, on two workers", "opaque_rows", 1),
        ],
    ),
    "timm": Job("photos", [row("timm's `rand-m9-mstd0.5` on an `ImageFolder`", "timm_folder", 4)]),
}

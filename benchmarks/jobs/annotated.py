"""Jobs on segmentation and detection, and on each geometric op."""

from benchmarks.running import Job, Row, Run
from benchmarks.runs import launch

OPS = (
    *("RandomHorizontalFlip", "RandomVerticalFlip", "RandomRotation", "RandomRotation, bilinear", "RandomPerspective"),
    *("RandomShortestSize", "ScaleJitter", "RandomZoomOut", "RandomIoUCrop", "Letterbox"),
)


def ours(function: str, *arguments: object) -> Run:
    return Run("batchline", f"annotated_ours.{function}", arguments)


def peer(name: str, function: str, *arguments: object) -> Run:
    return Run(name, f"annotated_peers.{name}_{function}", arguments, "torch")


# fmt: off
JOBS = {
    "segment": Job("segmented", [
        Row("`segment`", ours("segment"), peer("albumentations", "segment"), 4, headline="Photos with masks"),
        Row("Very first launch, `segment`", launch(ours("segment"), first=True), None, 10, "s"),
    ]),
    "detect": Job("boxed", [
        Row(f"`detect`: flip{', random scale' * jitters}, letterbox",
            ours("detect", jitters), peer(name, "detect", jitters), 4)
        for jitters in (False, True) for name in ("torchvision", "albumentations")
    ]),
    "geometry": Job("photos", [
        Row(f"`{name}` alone, on one thread", ours("one_op", name), peer("albumentations", "one_op", name), 1)
        for name in OPS
    ]),
}

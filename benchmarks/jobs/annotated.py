"""Jobs on segmentation and detection, and on each geometric op."""

from benchmarks.headlines import Headline
from benchmarks.running import Job, Row
from benchmarks.runs import launch, ours_in, peers_in, single_op_rows

OPS = (
    *("RandomHorizontalFlip", "RandomVerticalFlip", "RandomRotation", "RandomRotation, bilinear", "RandomPerspective"),
    *("RandomShortestSize", "ScaleJitter", "RandomZoomOut", "RandomIoUCrop", "Letterbox"),
)

ours, peer = ours_in("annotated_ours"), peers_in("annotated_peers")

# fmt: off
JOBS = {
    "segment": Job("segmented", [
        Row("`segment`", ours("segment"), peer("albumentations", "albumentations_segment"), 4,
            headline=Headline.SEGMENT),
        Row("Very first launch, `segment`", launch(ours("segment"), first=True), None, 10, "s"),
    ]),
    "detect": Job("boxed", [
        Row(f"`detect`: flip{', random scale' * jitters}, letterbox",
            ours("detect", jitters), peer(name, f"{name}_detect", jitters), 4,
            headline=None if jitters else Headline.DETECT)
        for jitters in (False, True) for name in ("torchvision", "albumentations")
    ]),
    "geometry": Job("photos", single_op_rows("annotated_ours", "annotated_peers", OPS)),
}

"""Jobs on today's recipes for classification and for learning without labels."""

from benchmarks.running import Job, Row
from benchmarks.runs import launch, ours_in, peers_in

OPS = (
    "GaussianBlur",
    "RandomAdjustSharpness",
    "RandomAutocontrast",
    "RandomEqualize",
    "RandomGrayscale",
    "RandomPosterize",
    "RandomSolarize",
)

ours, peer = ours_in("augmentation_ours"), peers_in("augmentation_peers")

# fmt: off
JOBS = {
    "modern": Job("photos", [
        Row("`modern`", ours("modern"), peer("torchvision", "modern"), 7, headline="TrivialAugment and MixUp"),
        Row("Very first launch, `modern`", launch(ours("modern"), first=True), None, 10, "s"),
    ]),
    "views": Job("photos", [
        Row("`views`", ours("views"), peer("albumentations", "views"), 3.5, headline="Ten views of each photo"),
        Row("Very first launch, `views`", launch(ours("views"), first=True), None, 10, "s"),
    ]),
    "colour": Job("photos", [
        Row(f"`{name}` alone, on one thread", ours("one_op", name), peer("albumentations", "one_op", name), 1)
        for name in OPS
    ]),
}

"""Jobs on today's recipes for classification and for learning without labels."""

from benchmarks.headlines import Headline
from benchmarks.running import Job, Row
from benchmarks.runs import launch, ours_in, peers_in, single_op_rows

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
        Row("`modern`", ours("modern"), peer("torchvision", "modern"), 7, headline=Headline.MODERN),
        Row("The very first batch on a machine, with TrivialAugment and MixUp",
            launch(ours("modern"), first=True), None, 10, "s",
            drawback="Each kind of op is compiled once, and later runs load it. torchvision compiles nothing."),
    ]),
    "views": Job("photos", [
        Row("`views`", ours("views"), peer("albumentations", "views"), 3.5),
        Row("Very first launch, `views`", launch(ours("views"), first=True), None, 10, "s"),
    ]),
    "colour": Job("photos", single_op_rows("augmentation_ours", "augmentation_peers", OPS)),
}

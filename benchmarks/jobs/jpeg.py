"""Jobs on JPEG files."""

from benchmarks.headlines import Headline
from benchmarks.running import Job, Row
from benchmarks.runs import launch, mlx, ours, ours_in, tf, torch

jpeg = ours_in("jpeg")

# fmt: off
JOBS = {
    "photos": Job("photos", [
        Row("`photos`, once indexed", ours("photos"), mlx("photos"), 3.2, headline=Headline.PHOTOS),
        Row("`photos`, once indexed", ours("photos"), tf("photos"), 2.5, headline=Headline.PHOTOS),
        Row("`photos`, first epoch", ours("first_photo_epoch"), mlx("photos"), 2, headline=Headline.FIRST_EPOCH),
        Row("`photos`, first epoch", ours("first_photo_epoch"), tf("photos"), 2, headline=Headline.FIRST_EPOCH),
        Row("`photos`, first epoch",
            ours("first_photo_epoch"), ours("photos_by_libjpeg", name="libjpeg-turbo, whole"), 1.6),
        Row("`photos`, index against data", ours("first_photo_epoch"), None, 5, "%"),
    ]),
    "whole": Job("photos", [
        Row(f"Whole photos on one core{title}",
            jpeg("whole", avx2), jpeg("whole_by_simplejpeg", name="simplejpeg"), target)
        for title, avx2, target in [("", False, 2), (", AVX2 alone", True, 1.7)]
    ]),
    "evaluation": Job("photos large_photos", [
        Row("`evaluation` on `photos`",
            ours("evaluation", "photos", 64), torch("torchvision", "evaluation", "photos", 64), 4),
        Row("`evaluation` on 12-megapixel photos",
            ours("evaluation", "large_photos", 8), torch("torchvision", "evaluation", "large_photos", 8), 4),
    ]),
    "pairs": Job("faces voices", [
        Row("`pairs`", ours("pairs"), mlx("pairs"), 2, headline=Headline.PAIRS),
    ]),
    "tiny": Job("tiny", [
        Row("`tiny`", ours("tiny"), mlx("tiny"), 2),
    ]),
    "gil": Job("photos tiny", [
        Row("`photos` beside a busy Python thread", jpeg("beside_busy_thread"), ours("photos", name="alone"), 0.35),
        Row("CPU time under the GIL, `photos`", jpeg("under_gil", "photos"), None, 2, "%"),
        Row("CPU time under the GIL, `tiny`", jpeg("under_gil", "tiny"), None, 10, "%"),
    ]),
    "first_launch": Job("photos", [
        Row("Very first launch, `photos`", launch(ours("photos"), first=True), None, 6.9, "s"),
    ]),
}
# fmt: on

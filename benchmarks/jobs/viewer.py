"""Jobs on the viewer, in Chromium, which runs on the same cores as the server."""

from benchmarks.running import Job, Row
from benchmarks.runs import ours_in

viewer = ours_in("viewer")
SCROLLING = viewer("scrolling", "digits/2000000")
OPENED = {"`photos`": "photos", "2M rows of IDX": "digits/2000000", "12-megapixel photos": "large_photos"}

JOBS = {
    "viewer": Job(
        "photos large_photos digits",
        [
            *(
                Row(
                    f"`view`, from launch to the first thumbnails: {name}",
                    viewer("first_thumbnails", path),
                    None,
                    1,
                    "s",
                )
                for name, path in OPENED.items()
            ),
            Row("`view`, scrolling 2M rows: the slowest 5% of frames", SCROLLING, None, 34, "ms"),
            Row("`view`, a jump among 2M rows", SCROLLING, None, 500, "ms", figure="jump"),
            Row("`view`, growth of the server over 30 more jumps", SCROLLING, None, 20, "MB", figure="server"),
            Row("`view`, growth of the page's heap over 30 more jumps", SCROLLING, None, 20, "MB", figure="page"),
        ],
    ),
}

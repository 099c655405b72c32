"""From image files to the renderer, decoding only what the plans show."""

from collections.abc import Iterator

import numpy as np

from batchline.codecs.image import EncodedImages
from batchline.core.rows import Rows
from batchline.core.scope import stage
from batchline.ops.image.renderer import Planner, Renderer, SourceImages, images_in_arrays

LOAD_ROWS = 64  # files that are fetched at a time
CACHED_PIXELS = 1 << 18  # decoded at a time, so that they are still in the processor's cache when rendered


def decoded_images(
    column: EncodedImages, rows: Rows, start: int, renderer: Renderer, plan: Planner
) -> Iterator[SourceImages]:
    from batchline.ops.image.kernels.resampling import source_boxes

    part = slice(start, start + LOAD_ROWS)
    files = column.load(rows[part])
    plans = plan(part, files.sizes)
    boxes = np.empty((len(plans), 4), np.int64)
    source_boxes(plans, renderer.rendering.method, boxes)
    for group in pixel_groups((boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1]), CACHED_PIXELS):
        with stage("decode"):
            regions = list(map(files.decode, range(group.start, group.stop), boxes[group].tolist()))
        yield images_in_arrays(
            slice(start + group.start, start + group.stop), plans[group], regions, renderer.source_order
        )


def pixel_groups(areas: Rows, pixels: int) -> Iterator[slice]:
    """Runs of images that have about so many pixels together, or one larger image."""
    numbers = areas.cumsum() // pixels
    starts = [0, *(np.flatnonzero(numbers[1:] != numbers[:-1]) + 1).tolist()]
    return map(slice, starts, [*starts[1:], len(areas)])

"""From image files to the renderer, decoding only what the plans show."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from batchline.codecs.image import EncodedImages
from batchline.codecs.image.column import ImageBatch
from batchline.codecs.image.pixels import Pixels
from batchline.core import scope
from batchline.core.rows import Rows
from batchline.ops.image.plan import Plans
from batchline.ops.image.renderer import ImageDecoder, Planner, Renderer, SourceImages, images_in_arrays

if TYPE_CHECKING:
    from batchline.codecs.image.jpeg.batch import JpegJob

CACHED_PIXELS = 1 << 18  # decoded one by one at a time, so that they are still in the processor's cache when rendered
KERNEL_PIXELS = 1 << 22  # given to a batch kernel at a time, where each result has memory of its own
HELD_PIXELS = 1 << 19  # go through unfused ops at a time; with more, malloc returns their pages to the system


def whole_images_in_groups(column: EncodedImages, rows: Rows) -> Iterator[tuple[Rows, list[Pixels]]]:
    """The rows' pixels a few megabytes at a time, with their positions in `rows`."""
    for start, files in column.loads(rows):
        areas = files.sizes.prod(axis=1)
        for group in _pixel_groups(areas, KERNEL_PIXELS if files.has_kernel else HELD_PIXELS):
            images = files.decode_all(group)
            scope.current.picture_bytes += sum(image.nbytes for image in images)
            for part in _pixel_groups(areas[group], HELD_PIXELS):
                yield np.arange(part.start, part.stop) + start + group.start, images[part]
            del images  # before the next are decoded


def decoded_images(column: EncodedImages, rows: Rows, renderer: Renderer, plan: Planner) -> Iterator[SourceImages]:
    """The rows' images for a renderer. Ordinary JPEGs are decoded within its kernel's one call."""
    from batchline.ops.image.kernels.resampling import source_boxes

    for start, files in column.loads(rows, crops=True):
        plans = plan(slice(start, start + len(files.sizes)), files.sizes)
        boxes = np.empty((len(plans), 4), np.int64)
        source_boxes(plans, renderer.rendering.method, boxes)
        groups = [slice(0, len(plans))]
        for group in groups if renderer.field.is_dense else _pixel_groups(plans["length"].prod(axis=1), KERNEL_PIXELS):
            if (job := files.jpeg_job(group, boxes[group])) is None:
                yield from _decoded_whole(files, group, start, plans, renderer)
                continue
            others = partial(_left_by_kernel, job, files, group.start, plans, renderer)
            part, decoding = (
                slice(start + group.start, start + group.stop),
                ImageDecoder(job.decoder, job.address, others),
            )
            yield SourceImages(part, plans[group], job.addresses, job.strides, column.channels, (job, files), decoding)


def _decoded_whole(
    files: ImageBatch, part: slice, start: int, plans: Plans, renderer: Renderer
) -> Iterator[SourceImages]:
    for group in _pixel_groups(files.sizes[part].prod(axis=1), KERNEL_PIXELS if files.has_kernel else CACHED_PIXELS):
        group = slice(part.start + group.start, part.start + group.stop)
        images = files.decode_all(group, like_field=True)
        yield images_in_arrays(
            slice(start + group.start, start + group.stop), plans[group], images, renderer.source_order
        )
        del images  # before the next are decoded


def _left_by_kernel(
    job: "JpegJob", files: ImageBatch, first: int, plans: Plans, renderer: Renderer
) -> Iterator[SourceImages]:
    for place in job.finish():
        yield from _decoded_whole(files, slice(first + place, first + place + 1), -first, plans, renderer)


def _pixel_groups(areas: Rows, pixels: int) -> Iterator[slice]:
    """Runs of images that have at most so many pixels together, or one larger image."""
    ends, start = areas.cumsum(), 0
    while start < len(areas):
        stop = max(start + 1, int(ends.searchsorted(ends[start] - areas[start] + pixels, "right")))
        yield slice(start, stop)
        start = stop

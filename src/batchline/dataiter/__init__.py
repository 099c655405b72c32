"""MXNet's data iterators, on NumPy arrays, as thin fronts over the Loader."""

from batchline.dataiter.arrays import LoaderIter, NDArrayIter
from batchline.dataiter.files import CSVIter, MNISTIter
from batchline.dataiter.image_records import ImageRecordIter
from batchline.dataiter.protocol import DataBatch, DataDesc, DataIter
from batchline.dataiter.wrappers import PrefetchingIter, ResizeIter

__all__ = [
    "CSVIter",
    "DataBatch",
    "DataDesc",
    "DataIter",
    "ImageRecordIter",
    "LoaderIter",
    "MNISTIter",
    "NDArrayIter",
    "PrefetchingIter",
    "ResizeIter",
]

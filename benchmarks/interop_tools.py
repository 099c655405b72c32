"""The other side of `interop`: each function runs in its tool's environment, and never imports batchline.

`write_*` stores the reference rows as the tool's users would. `read_*` gives back what the tool finds in an export.
"""

import io
import pickle
import sys
from pathlib import Path

import numpy as np


def write_tensorflow(folder, rows):
    import tensorflow as tf

    def ints(values):
        return tf.train.Feature(int64_list=tf.train.Int64List(value=values))

    def floats(values):
        return tf.train.Feature(float_list=tf.train.FloatList(value=values))

    def string(value):
        return tf.train.Feature(bytes_list=tf.train.BytesList(value=[value]))

    for shard, compression in enumerate(["", "GZIP", "ZLIB"]):
        with tf.io.TFRecordWriter(str(folder / f"data.tfrecord-{shard:05}-of-00003"), compression) as writer:
            for row in rows[shard * len(rows) // 3 : (shard + 1) * len(rows) // 3]:
                context = {
                    "image/encoded": string(tf.io.encode_png(np.uint8(row["image"])).numpy()),
                    "image/class/label": ints([row["label"]]),
                    "vector": floats(row["vector"]),
                    "blob": string(row["blob"]),
                }
                steps = tf.train.FeatureList(feature=[ints([token]) for token in row["tokens"]])
                example = tf.train.SequenceExample(
                    context=tf.train.Features(feature=context),
                    feature_lists=tf.train.FeatureLists(feature_list={"tokens": steps}),
                )
                writer.write(example.SerializeToString())


def read_tensorflow(folder):
    import tensorflow as tf

    features = {
        "image": tf.io.FixedLenFeature([], tf.string),
        "label": tf.io.FixedLenFeature([], tf.int64),
        "vector": tf.io.FixedLenFeature([3], tf.float32),
        "tokens": tf.io.RaggedFeature(tf.int64),
        "blob": tf.io.FixedLenFeature([], tf.string),
    }
    for record in tf.data.TFRecordDataset(sorted(map(str, folder.glob("*.tfrecord")))):
        row = tf.io.parse_single_example(record, features)
        yield {name: value.numpy() for name, value in (row | {"image": tf.io.decode_png(row["image"])}).items()}


def write_mxnet(folder, rows):
    from mxnet import recordio

    pack = recordio.MXIndexedRecordIO(str(folder / "data.idx"), str(folder / "data.rec"), "w")
    for key, row in enumerate(rows):
        blue_first = np.uint8(row["image"])[..., ::-1]
        pack.write_idx(key, recordio.pack_img(recordio.IRHeader(0, row["label"], key, 0), blue_first, 3, ".png"))
    pack.close()


def read_mxnet(folder):
    import mxnet as mx

    for path in sorted(folder.glob("*.rec")):
        options = {"path_imgidx": str(path.with_suffix(".idx")), "dtype": "uint8", "verbose": False}
        for batch in mx.io.ImageRecordIter(path_imgrec=str(path), data_shape=(3, 9, 13), batch_size=1, **options):
            yield {"image": batch.data[0].asnumpy()[0].transpose(1, 2, 0), "label": batch.label[0].asnumpy()[0]}


def write_mxnet_blobs(folder, rows):
    from mxnet import recordio

    pack = recordio.MXRecordIO(str(folder / "data.rec"), "w")
    for key, row in enumerate(rows):
        pack.write(recordio.pack(recordio.IRHeader(0, row["vector"], key, 0), row["blob"]))
    pack.close()


def read_mxnet_blobs(folder):
    from mxnet import recordio

    for path in sorted(folder.glob("*.rec")):
        pack = recordio.MXIndexedRecordIO(str(path.with_suffix(".idx")), str(path), "r")
        for header, blob in (recordio.unpack(pack.read_idx(key)) for key in pack.keys):
            yield {"vector": header.label, "blob": blob}


def write_webdataset(folder, rows):
    import webdataset

    with webdataset.ShardWriter(str(folder / "data-%06d.tar.gz"), maxcount=25, verbose=0) as writer:
        for key, row in enumerate(rows):
            arrays = {"vector.npy": np.float32(row["vector"]), "tokens.npy": np.int64(row["tokens"])}
            name = f"{'long/' * 30}{key}"
            writer.write(
                {"__key__": name, "png": np.uint8(row["image"]), "cls": row["label"], "bin": row["blob"], **arrays}
            )


def read_webdataset(folder):
    import webdataset

    names = {"image": "png", "label": "cls", "vector": "vector.npy", "tokens": "tokens.npy", "blob": "blob.bin"}
    for sample in webdataset.WebDataset(sorted(map(str, folder.glob("*.tar"))), shardshuffle=False).decode("rgb8"):
        yield {name: sample[extension] for name, extension in names.items()}


def write_datasets_parquet(folder, rows):
    _hugging_face(rows).to_parquet(folder / "data-00000-of-00001.parquet", batch_size=16)


def write_datasets_arrow(folder, rows):
    _hugging_face(rows).save_to_disk(folder, num_shards=2)


def _hugging_face(rows):
    import datasets
    from PIL import Image

    def png(pixels):
        Image.fromarray(np.uint8(pixels)).save(stream := io.BytesIO(), "PNG")
        return {"bytes": stream.getvalue(), "path": None}

    features = {
        "image": datasets.Image(),
        "label": datasets.ClassLabel(num_classes=12),
        "vector": datasets.List(datasets.Value("float32"), length=3),
        "tokens": datasets.List(datasets.Value("int64")),
        "blob": datasets.Value("binary"),
    }
    return datasets.Dataset.from_list([row | {"image": png(row["image"])} for row in rows], datasets.Features(features))


def read_datasets_parquet(folder):
    import datasets

    return datasets.Dataset.from_parquet(
        sorted(map(str, folder.glob("*.parquet"))), cache_dir=str(folder.parent / "hf")
    )


def write_idx2numpy(folder, rows):
    import idx2numpy

    for name, file in ("image", "train-images-idx4-ubyte"), ("label", "train-labels-idx1-ubyte"):
        idx2numpy.convert_to_file(str(folder / file), np.uint8([row[name] for row in rows]))


def read_idx2numpy(folder):
    import idx2numpy

    images, labels = (idx2numpy.convert_from_file(str(next(folder.glob(f"*{name}*")))) for name in ("images", "labels"))
    return [{"image": image, "label": label} for image, label in zip(images, labels, strict=True)]


def plain(rows):
    """Rows as Python's own values, which pickle alike under every version of NumPy."""
    return [
        {name: value if isinstance(value, bytes) else np.asarray(value).tolist() for name, value in row.items()}
        for row in rows
    ]


if __name__ == "__main__":
    function, folder, exchange = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
    if function.startswith("write_"):
        globals()[function](folder, pickle.loads(exchange.read_bytes()))
    else:
        exchange.write_bytes(pickle.dumps(plain(globals()[function](folder))))

"""Each frame of a clip gets what that frame would get as an image, with the clip's draws."""

import inspect
import pickle

import numpy as np
import pytest
from video_files import folder_of, frames_of, made

import batchline as bl
from batchline.ops.video.framewise import is_image_op

ARGUMENTS = {
    "size": (20, 24), "degrees": 30, "kernel_size": 3, "threshold": 99, "bits": 3, "sharpness_factor": 2,
    "min_size": 20, "max_size": 40, "target_size": (30, 30), "padding": 3, "order": "HWC",
}  # fmt: skip
NEED_BOXES = ("RandomIoUCrop", "SanitizeBoundingBoxes")


def every_image_op():
    for name in bl.__all__:
        kind = getattr(bl, name)
        if isinstance(kind, type) and issubclass(kind, bl.Op) and name not in NEED_BOXES:
            needed = [each.name for each in inspect.signature(kind).parameters.values() if each.default is each.empty]
            if ".ops.image." in kind.__module__ and not {"transforms", "alpha"} & set(
                inspect.signature(kind).parameters
            ):
                yield [kind(**{argument: ARGUMENTS[argument] for argument in needed})]


PIPELINES = [
    *every_image_op(),
    [bl.ColorJitter(0.4, 0.4, 0.4, 0.1), bl.RandomResizedCrop(16), bl.RandomFlip(), bl.Normalize(0.5, 0.2)],
    [bl.RandomApply([bl.RandomAffine(20), bl.Invert()]), bl.RandomApply([bl.GaussianBlur(3)]), bl.RandomFlip()],
    [bl.RandomChoice([bl.RandomCrop(9), [bl.RandAugment(), bl.Resize(12)]]), bl.RandomCrop(5)],
    [bl.Resize(30), bl.Cast("float32"), bl.RandomCrop(9), bl.Normalize(9, 99), bl.ChannelsFirst(), bl.RandomErasing(1)],
]


def assert_frames_are_treated_as_images(ops, videos=None):
    """Draws come from a field's name and the row, so a field of images with that name gets the clip's."""
    videos = videos or bl.open(made("short.mov"))
    videos, frames = videos[[0] * 4].rename(video="x"), frames_of(made("short.mov"))
    clips = videos.map(x=ops)
    assert clips.fields["x"].kind == "video"
    for number in 0, 5:
        images = bl.Dataset({"x": np.stack([frames[number]] * 4)}).map(x=ops)
        for clip, image in zip(clips["x"], images["x"], strict=True):
            assert clip.dtype == image.dtype and np.array_equal(clip[number], image)


@pytest.mark.parametrize("ops", PIPELINES, ids=lambda ops: "+".join(type(op).__name__ for op in ops))
def test_image_ops(ops):
    assert_frames_are_treated_as_images(ops)


def test_clips_and_arrays():
    ops = [bl.RandomResizedCrop(16), bl.RandomFlip()]
    assert_frames_are_treated_as_images(ops, bl.Dataset({"video": frames_of(made("short.mov"))[None]}))
    assert_frames_are_treated_as_images(ops[1:], bl.open(made("short.mov")).map(video=bl.VideoClip(6, random=False)))


def test_what_video_models_take():
    mean, std = np.array([0.4, 0.5, 0.6]), np.array([0.2, 0.3, 0.4])
    clips = bl.open(made("plain.mp4"))[[0, 0]].map(video=bl.VideoClip(4, random=False))
    ready = clips.map(video=[bl.Normalize(mean, std), bl.ChannelsFirst()])
    batch = bl.Loader(ready, 2).peek()["video"]
    assert batch.shape == (2, 4, 3, 48, 64) and batch.dtype == np.float32
    assert np.allclose(batch, ((np.asarray(clips["video"]) / 255 - mean) / std).transpose(0, 1, 4, 2, 3), atol=1e-5)


def test_whole_videos_are_padded(tmp_path):
    ds = bl.open(folder_of(tmp_path, {"1.mov": "short.mov", "2.mp4": "wide.mp4"})).map(video=bl.Resize((8, 8)))
    batch = bl.Loader(ds, 2).peek()
    assert (batch["video"].shape, batch["video_length"].tolist()) == ((2, 90, 8, 8, 3), [6, 90])


def test_clips_of_several_sizes_keep_them(tmp_path):
    ds = bl.open(folder_of(tmp_path, {"1.mp4": "plain.mp4", "2.mp4": "wide.mp4"}))[[0, 0, 1, 0]]
    clips = ds.map(video=bl.VideoClip(2, random=False))
    for clip, flipped in zip(clips["video"][:], clips.map(video=bl.RandomFlip(1))["video"][:], strict=True):
        assert np.array_equal(clip[:, :, ::-1], flipped)


def test_a_function_gets_the_whole_clip_and_image_ops_may_follow():
    clips = bl.open(made("plain.mp4")).map(video=bl.VideoClip(4, random=False))
    backwards = clips.map(video=[lambda clip: clip[::-1], bl.CenterCrop(8)])
    assert str(backwards.fields["video"]) == "video uint8 (4, 8, 8, 3)"
    assert np.array_equal(backwards[0]["video"], clips[0]["video"][::-1, 20:28, 28:36])
    assert clips.map(video=lambda clip: clip.transpose(3, 0, 1, 2))[0]["video"].shape == (3, 4, 48, 64)
    assert not is_image_op(bl.Cast("float32"))


def test_draws_differ_between_rows_epochs_and_fields_but_not_with_threads():
    video = frames_of(made("short.mov"))[None].repeat(8, 0)
    one = bl.Dataset({"video": video}).map(video=bl.RandomCrop(8))
    other = bl.Dataset({"video": video}).map(video=bl.RandomCrop(8))
    ds = bl.Dataset({"a": one["video"], "b": other["video"]}).map(b=bl.Invert()).map(b=bl.Invert())
    loader = bl.Loader(ds, 8, seed=0, threads=0)
    first, second = next(iter(loader)), next(iter(loader))
    assert len({clip.tobytes() for clip in first["a"]}) > 4
    assert not np.array_equal(first["a"], first["b"]) and not np.array_equal(first["a"], second["a"])
    again = list(bl.Loader(pickle.loads(pickle.dumps(ds)), 2, seed=0, threads=2))
    assert np.array_equal(np.concatenate([batch["b"] for batch in again]), first["b"])


def test_torchvisions_transforms_with_and_without_a_built_in_op():
    v2 = pytest.importorskip("torchvision.transforms.v2")
    torch = pytest.importorskip("torch")
    floats = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5] * 3, [0.2] * 3)]
    steps = [v2.RandomResizedCrop(16), v2.ElasticTransform(sigma=1.0), v2.RandomHorizontalFlip(), *floats]
    assert_frames_are_treated_as_images(v2.Compose(steps))
    clips = bl.open(made("plain.mp4")).map(video=[bl.VideoClip(3), v2.Compose(steps)])
    assert clips[0]["video"].shape == (3, 3, 16, 16)


def test_a_transform_with_draws_of_its_own_is_refused():
    transforms = pytest.importorskip("torchvision.transforms")
    own = transforms.Lambda(lambda picture: picture.rotate(np.random.default_rng().uniform(0, 90)))
    with pytest.raises(bl.Error, match="same draws"):
        bl.open(made("short.mov")).map(video=transforms.Compose([transforms.Resize(20), own]))


def test_mixing_takes_whole_clips():
    clips = np.uint8([0, 200]).reshape(2, 1, 1, 1, 1) * np.ones((2, 3, 8, 8, 3), np.uint8)
    ds = bl.Dataset({"video": clips, "label": [0, 1]}).map(video=[bl.Normalize(), bl.ChannelsFirst()])
    for op in bl.MixUp(1.0, num_classes=2), bl.CutMix(1.0, num_classes=2):
        batch = bl.Loader(ds, 2, batch_ops=[op]).peek()
        assert (batch["video"] == batch["video"][:, :1]).all()
        assert np.allclose(batch["video"].mean((1, 2, 3, 4)), batch["label"][:, 1] * 200 / 255, atol=1e-5)

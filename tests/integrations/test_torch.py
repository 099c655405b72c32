import inspect
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

import batchline as bl

torch = pytest.importorskip("torch")

IMAGES = np.random.default_rng(0).integers(0, 256, (300, 40, 30, 3), np.uint8)


@pytest.fixture
def ds(tmp_path):
    np.savez(tmp_path / "data.npz", images=IMAGES, labels=np.arange(300) % 7)
    return bl.open(tmp_path / "data.npz").map(image=[bl.RandomFlip(), bl.Normalize(), bl.ChannelsFirst()])


def test_tensors_share_the_batchs_memory_and_keep_it(ds):
    tensors = [batch["image"][1:].detach() for batch in bl.Loader(ds, 16, seed=0, to="torch")]
    arrays = [batch["image"][1:] for batch in bl.Loader(ds, 16, seed=0)]
    assert all(map(np.array_equal, tensors, arrays))
    assert not tensors[0].untyped_storage().resizable()  # as when PyTorch has borrowed memory rather than copied


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_batches_equal_the_hosts(ds):
    on_gpu = [image for image, _ in bl.Loader(ds, 16, seed=0, to="torch", device="cuda", unpack=("image", "label"))]
    assert all(image.is_cuda for image in on_gpu)
    assert np.array_equal(
        torch.cat(on_gpu).cpu(), np.concatenate([batch["image"] for batch in bl.Loader(ds, 16, seed=0)])
    )


def test_other_devices(ds):
    assert next(iter(bl.Loader(ds, 4, to="torch", device="meta")))["image"].is_meta
    with pytest.raises(bl.Error, match="not a device"):
        bl.Loader(ds, 4, to="torch", device="gpu")


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("start", [pytest.param("fork", marks=pytest.mark.posix("fork")), "spawn"])
def test_a_dataset_works_in_a_stock_data_loader(ds, start):
    stock = torch.utils.data.DataLoader(ds, 64, num_workers=2, multiprocessing_context=start)
    for image, fixed in zip(torch.cat([batch["image"] for batch in stock]), ds["image"], strict=True):
        assert np.array_equal(image, fixed) or np.array_equal(image, fixed[..., ::-1])


class TwoInputs(torch.nn.Module):
    def forward(self, face, voice, voice_length=None, dropout=0.1):
        return face


def test_check_inputs_names_what_is_missing_or_misspelt():
    ds = bl.Dataset({"face": [1.0, 2.0], "voice": [[1.0], [1.0, 2.0]], "label": [0, 1]})
    assert bl.check_inputs(bl.Loader(ds, 2), TwoInputs()) == ["face", "voice", "voice_length"]
    with pytest.raises(bl.Error, match=r'ds.rename\(faces="face"\)'):
        bl.check_inputs(bl.Loader(ds.rename(face="faces"), 2), torch.nn.DataParallel(TwoInputs()))
    with pytest.raises(bl.Error, match="'voice' is missing"):
        bl.check_inputs(bl.Loader(ds.select("face"), 2), TwoInputs())
    with pytest.raises(bl.Error, match="call the input 'voice_length'"):
        bl.check_inputs(bl.Loader(ds, 2), lambda voice, voice_lenght=None: voice)


def test_a_device_that_is_not_there_raises_up_front(ds):
    if torch.backends.mps.is_available():
        pytest.skip("this machine has the device")
    with pytest.raises(bl.Error, match=r"'mps'.*Leave device out"):
        bl.Loader(ds, 4, to="torch", device="mps")


@pytest.fixture
def pinned_on(monkeypatch):
    """Stands in for four GPUs, of which this thread has chosen number 2. Lists the device of each pinned tensor."""
    current, devices, empty, move = threading.local(), [], torch.empty, torch.Tensor.to
    current.gpu = 2

    @contextmanager
    def device(gpu):
        before, current.gpu = getattr(current, "gpu", 0), gpu
        yield
        current.gpu = before

    def pinned(*args, pin_memory=False, **options):
        devices.extend([current.gpu] * pin_memory)
        return empty(*args, **options)

    def stream(gpu):
        return SimpleNamespace(device=torch.device("cuda", gpu), wait_stream=lambda other: None)

    stand_ins = {"is_available": lambda: True, "device_count": lambda: 4, "device": device, "stream": nullcontext}
    stand_ins |= {"current_device": lambda: getattr(current, "gpu", 0), "Stream": stream, "current_stream": stream}
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(torch, "empty", pinned)
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, *_, **__: move(tensor, "cpu", copy=True))
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda *_: None)
    monkeypatch.setattr(torch.Tensor, "pin_memory", None)  # it starts OpenMP threads on each worker
    return devices


def test_workers_pin_memory_for_the_users_gpu(ds, pinned_on):
    batches = list(bl.Loader(ds, 16, seed=0, to="torch", device="cuda", threads=3))
    assert all(map(np.array_equal, (b["image"] for b in batches), (b["image"] for b in bl.Loader(ds, 16, seed=0))))
    assert set(pinned_on) == {2}


def test_keras_threads_pin_memory_for_the_users_gpu(ds, request, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    pytest.importorskip("keras")
    pinned_on = request.getfixturevalue("pinned_on")
    batches = bl.Loader(ds, 16, to="torch", device="cuda").keras()
    with ThreadPoolExecutor(1) as pool:
        assert len(pool.submit(batches.__getitem__, 3).result()[0]) == 16
    assert set(pinned_on) == {2}


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("dtype", [torch.bfloat16, "float16", None])
def test_dtype_and_memory_format_equal_pytorchs_own(dtype, channels):
    bits = np.random.default_rng(0).integers(0, 1 << 32, (6, 9, 11, channels), np.uint32)
    bits[0, :, :, 0] = bits[0, :, :, 0] & 0xFFFF0000 | 0x8000  # ties
    bits[1, 0, :4, 0] = 0x7F800000, 0x7F7FFFFF, 0x7F800001, 0xFFFFFFFF  # infinity, nearly, and two NaNs
    pixels = bits.view(np.float32) if dtype != "float16" else np.float32(bits / 1e6)
    ds = bl.Dataset({"image": pixels, "target": np.ones(6, np.float32)}).map(image=bl.Axes("HWC"))
    expected = torch.from_numpy(pixels).permute(0, 3, 1, 2).to(torch.float16 if dtype == "float16" else dtype)
    planar = ds.map(image=bl.ChannelsFirst())
    for given, layout in (ds, torch.channels_last), (planar, torch.channels_last), (planar, torch.contiguous_format):
        batch = bl.Loader(given, 6, to="torch", dtype=dtype, memory_format=layout).peek()
        torch.testing.assert_close(batch["image"], expected, rtol=0, atol=0, equal_nan=True)
        assert batch["image"].is_contiguous(memory_format=layout) and batch["target"].dtype == torch.float32


@pytest.mark.parametrize("ops", [[bl.Normalize()], [bl.Normalize(), bl.ChannelsFirst()]])
def test_stacked_views_take_the_dtype_and_memory_format(ops):
    pixels = np.random.default_rng(0).integers(0, 256, (4, 9, 11, 3), np.uint8)
    ds = bl.Dataset({"image": pixels, "flow": np.ones((4, 5, 9, 11, 3), np.float32)}).views("image", a=(2, ops), b=ops)
    batch = bl.Loader(ds, 4, to="torch", dtype=torch.bfloat16, memory_format=torch.channels_last).peek()
    assert (batch["a"].dtype, batch["flow"].dtype) == (torch.bfloat16, torch.float32)
    assert torch.equal(batch["a"][:, 1], batch["b"])
    assert batch["a"].flatten(0, 1).is_contiguous(memory_format=torch.channels_last)


def test_a_dtype_goes_to_the_named_fields_or_raises():
    ds = bl.Dataset({"image": IMAGES[:2], "x": [[0.5], [1.0, 2.0]]})
    batch = bl.Loader(ds, 2, to="torch", dtype={"x": "bfloat16"}, ragged="list", device="meta").peek()
    assert [(row.dtype, len(row), row.is_meta) for row in batch["x"]] == [(torch.bfloat16, n, True) for n in (1, 2)]
    for message, options in [
        ("Add bl.Normalize", {"dtype": torch.bfloat16}),
        ("converts floats", {"dtype": {"image": torch.bfloat16}}),
        ("Unknown dtype", {"dtype": {"x": torch.int8}}),
        ("Did you mean 'channels_last'", {"memory_format": "channel_last"}),
        ('need to="torch"', {"dtype": "bfloat16", "to": "numpy"}),
    ]:
        with pytest.raises(bl.Error, match=message):
            bl.Loader(ds, 2, **{"to": "torch"} | options)


def test_every_argument_of_a_data_loader_is_taken_or_answered(ds):
    names = inspect.signature(torch.utils.data.DataLoader).parameters.keys() - {"dataset", "batch_size", "shuffle"}
    with pytest.raises(bl.Error) as raised:
        bl.Loader(ds, 4, **dict.fromkeys(names, 3))
    for spelling in *(f"{name}=: " for name in names), "threads=3", 'last="discard"', 'ragged="list"', 'device="cuda"':
        assert spelling in str(raised.value)
    with pytest.raises(TypeError, match="shufle"):
        bl.Loader(ds, 4, shufle=True)
    with pytest.raises(bl.Error, match="from_torch"):
        bl.Loader(torch.utils.data.TensorDataset(torch.zeros(3)), 4)
    with pytest.raises(bl.Error, match="loop over it directly"):
        list(torch.utils.data.DataLoader(bl.Loader(ds, 4), 2))

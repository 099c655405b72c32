"""Users' functions that call PyTorch and torchvision."""

import functools

import numpy as np
import pytest

import batchline as bl
from tests.randomness import assert_draws_are_independent

torch = pytest.importorskip("torch")
transforms = pytest.importorskip("torchvision.transforms")
v2 = pytest.importorskip("torchvision.transforms.v2")
pytestmark = pytest.mark.filterwarnings("ignore:The Loader is held up")

IMAGES = np.random.default_rng(0).integers(0, 256, (48, 16, 16, 3), np.uint8)


def recipe(module):
    return module.Compose(
        [module.RandomResizedCrop(8), module.RandAugment(), module.ColorJitter(0.4, 0.4), module.GaussianBlur(3)]
    )


@pytest.mark.parametrize("module", [transforms, v2])
def test_transforms_follow_the_loaders_seed_and_leave_the_loops_draws(module):
    def run(threads, loop_seed):
        torch.manual_seed(loop_seed)
        ds = bl.Dataset({"image": IMAGES}).map(image=bl.Apply(recipe(module), pil=True))
        steps = [(batch["image"], torch.rand(1).item()) for batch in bl.Loader(ds, 4, seed=0, threads=threads)]
        return np.concatenate([images for images, _ in steps]), [draw for _, draw in steps]

    (images, draws), (other_images, _) = run(3, 1), run(0, 2)
    torch.manual_seed(1)
    assert draws == [torch.rand(1).item() for _ in draws]
    assert np.array_equal(images, other_images)


@pytest.mark.parametrize("draw", [lambda _: torch.rand(()), lambda _: torch.randn_like(torch.zeros(()))])
def test_torch_draws_are_independent(draw):
    state = torch.get_rng_state()
    assert_draws_are_independent(np.zeros(1024), draw, lambda batch: batch)
    assert torch.equal(state, torch.get_rng_state())


def test_distributions_and_functions_on_batches_follow_the_loaders_seed():
    def draw(_):
        return torch.distributions.Beta(1.0, 2.0).sample() + torch.distributions.Gamma(1.0, 2.0).sample()

    ds, state = bl.Dataset({"x": np.zeros(4)}).map(x=draw), torch.get_rng_state()
    noise = [lambda batch: {"x": np.c_[batch["x"], torch.rand(4)]}]
    first, again, other = (bl.Loader(ds, 4, seed=seed, batch_ops=noise).peek()["x"] for seed in (0, 0, 1))
    assert np.array_equal(first, again) and (first != other).all() and torch.equal(state, torch.get_rng_state())


def test_a_group_gives_a_transform_the_same_draws():
    ds = bl.Dataset({"a": IMAGES, "b": IMAGES.copy()}).map({("a", "b"): bl.Apply(recipe(v2), pil=True)})
    batch = bl.Loader(ds, 48).peek()
    assert np.array_equal(batch["a"], batch["b"])


@pytest.mark.parametrize("transform", [v2.RandomHorizontalFlip(), v2.Compose([v2.Resize(4), v2.ToImage()])])
def test_a_transform_that_would_pass_an_array_through_raises(transform):
    ds = bl.Dataset({"image": IMAGES})
    for mapping in lambda: ds.map(image=lambda x: transform(x)), lambda: ds.map(lambda sample: transform(sample)):
        with pytest.raises(bl.Error, match=r"returns untouched.*pil=True"):
            mapping()


def test_a_transform_that_converts_the_array_first_runs():
    transform = v2.Compose([v2.ToImage(), v2.Resize(4)])
    assert bl.Dataset({"image": IMAGES}).map(image=lambda x: transform(x))[0]["image"].shape == (3, 4, 4)


@pytest.mark.parametrize("rewind", [lambda _: torch.manual_seed(0), torch.set_rng_state])
def test_aligning_by_setting_the_global_generator_raises(rewind):
    def both(sample):
        state, first = torch.get_rng_state(), torch.rand(())
        rewind(state)
        return {"a": first, "b": torch.rand(())}

    with pytest.raises(bl.Error, match="global generator"):
        bl.Dataset({"x": [1]}).map(both)


def test_a_draw_that_takes_no_generator_raises_unless_it_is_made_only_once():
    ds = bl.Dataset({"x": np.ones((4, 3), np.float32)})
    with pytest.raises(bl.Error, match="dropout"):
        ds.map(x=lambda x: torch.nn.functional.dropout(torch.from_numpy(x)))
    model = functools.cache(lambda: torch.nn.Linear(3, 2))
    assert ds.map(x=lambda x: model()(torch.from_numpy(x)).detach())[0]["x"].shape == (2,)


def test_a_transform_that_takes_arrays_needs_no_wrapper():
    for transform in transforms.ToTensor(), v2.Compose([v2.ToImage(), v2.RandomHorizontalFlip()]):
        assert bl.Dataset({"image": IMAGES}).map(image=transform)[0]["image"].shape == (3, 16, 16)


def test_one_random_crop_on_two_stored_fields_raises():
    crop = bl.Apply(v2.Compose([v2.RandomCrop(4)]), pil=True)
    with pytest.raises(bl.Error, match="same draws"):
        bl.Dataset({"a": IMAGES, "b": IMAGES.copy()}).map(a=crop, b=crop)

import jax
import numpy as np
import pytest
from PIL import Image

import diffnat_jax
from diffnat_jax.inference import tiling
from diffnat_jax.inference.generation import Generator
from diffnat_jax.objective.conditions import LowResolution
from tests import helpers


@pytest.mark.parametrize(
    ("method", "resampling"), [("bicubic", Image.BICUBIC), ("area", Image.BOX)]
)
@pytest.mark.parametrize("scale", [2, 4, 8])
def test_training_pairs_match_pillow(method, resampling, scale):
    upscaling, truth = LowResolution(scale, method, 4), helpers.crops(1, 64)
    low = Image.fromarray(truth[0]).resize((64 // scale,) * 2, resampling)
    assert np.abs(np.subtract(upscaling.shrink(truth)[0], low, dtype=int)).max() <= 2
    enlarged = (upscaling.enlarge(np.asarray(low)[None])[0] + 1) * 127.5
    assert np.abs(enlarged - np.asarray(low.resize((64, 64)))).mean() < 0.5


@pytest.mark.parametrize("size", [(32, 32), (36, 100), (200, 56)])
def test_tiles_cover_the_picture_and_blend_without_steps(size):
    picture, corners = (
        helpers.crops(1, size[0], width=size[1])[0],
        tiling.origins(size, (32, 32), 4),
    )
    tiles = [picture[top : top + 32, left : left + 32] for top, left in corners]
    np.testing.assert_array_equal(tiling.blend(tiles, corners, size, (32, 32, 3)), picture)
    disagreeing = [np.full((32, 32, 3), 20 * (index % 2)) for index in range(len(corners))]
    blended = tiling.blend(disagreeing, corners, size, (32, 32, 3)).astype(int)
    assert max(np.abs(np.diff(blended, axis=axis)).max() for axis in (0, 1)) <= 5


def test_overlapping_tiles_share_their_noise():
    task = helpers.experiment({"sr.scale": 2}).task
    first, second = (
        Generator(task, "ddim", cell=2).white_noise(jax.random.key(0), np.array(o))
        for o in ([0, 0], [1, 2])
    )
    np.testing.assert_array_equal(first[2:, 4:], second[:-2, :-4])
    assert len(np.unique(first)) == first.size


def test_a_new_photo_size_compiles_nothing_and_the_batch_size_changes_nothing(sr_run):
    model, photo = diffnat_jax.load(sr_run), helpers.crops(1, 30, width=41)[0]
    model.upscale(photo[:9, :9])
    with jax.no_tracing():
        result = model.upscale(photo)
    assert result.shape == (60, 82, 3)
    assert np.abs(result.astype(int) - model.upscale(photo, batch_size=5)).max() <= 1
    assert np.abs(result.astype(int) - Image.fromarray(photo).resize((82, 60))).mean() < 25


@pytest.mark.parametrize("gain", [0, 4])
def test_what_is_generated_is_what_the_input_lacks_and_the_network_sees_that_input(gain):
    task = helpers.experiment({"sr.scale": 2, "sr.gain": gain}).task
    weights, truth = helpers.unfrozen(helpers.random_params(task.param_shapes)), helpers.crops(2, 8)
    low, images = task.condition.shrink(truth), truth / 127.5 - 1
    conditioning = task.condition.embed(weights, task.codec, low)
    clean = task.encode(weights, images, conditioning)
    np.testing.assert_allclose(
        clean, gain * (images - task.condition.enlarge(low)) if gain else images, atol=1e-5
    )
    np.testing.assert_allclose(task.decode(weights, clean, conditioning), images, atol=1e-5)
    first, second = jax.jit(task.denoiser(weights, conditioning))(
        np.ones((2, 8, 8, 3)), np.full(2, 0.5)
    )
    assert np.abs(first - second).max() > 1e-4

import dataclasses

import jax
import numpy as np
import pytest
import scipy.stats
from PIL import Image

import diffnat_jax
from diffnat_jax.data.batches import Batch
from diffnat_jax.diffusion import PROCESSES
from diffnat_jax.tasks import generation, tiling
from diffnat_jax.tasks.task import Weights
from diffnat_jax.tasks.upscaling import Upscaling
from tests import helpers

PIXELS = helpers.crops(8, 8)


def test_times_are_uniform_and_stratified_and_half_the_images_flip():
    draws = helpers.experiment().task.draw(jax.random.key(0), np.arange(1000), 1000)
    assert scipy.stats.kstest(draws.uniform, "uniform").statistic <= 1e-3
    assert draws.flip.mean() == pytest.approx(0.5, abs=0.06)


def test_the_printed_kc_loss_is_reachable_and_the_default_is_faded():
    weights = Weights(helpers.random_params(helpers.experiment().task.network.param_shapes()), {})
    key, batch = jax.random.key(0), Batch(PIXELS, np.arange(8))
    default, printed = (
        helpers.experiment({"data.flip": False, **s}).task
        for s in ({}, {"kc.weight": 1, "kc.fade": False})
    )
    draws = default.draw(key, batch.index, 8)
    t = default.process.training_time(draws.uniform)[:, None, None, None]
    a, s = default.process.scales(t)
    noisy = a * (PIXELS / 127.5 - 1) + s * draws.noise
    velocity = jax.jit(default.denoiser(weights.params, None, draws.dropout_seeds))(noisy, t)
    spreads = diffnat_jax.kurtosis_spread(a * noisy - s * velocity)
    for task, expected in (
        (printed, spreads.mean()),
        (default, 2e-4 * (a.ravel() ** 2 * spreads).mean()),
    ):
        assert jax.jit(task.losses, static_argnums=3)(weights, key, batch, 8)["kc"] == helpers.near(
            expected, rel=1e-3
        )


@dataclasses.dataclass(frozen=True)
class Brightness:
    fade = False

    def __call__(self, params, estimate, truth, emphasis):
        return (emphasis * truth.mean((1, 2, 3))).mean()


@pytest.mark.parametrize("parts", [1, 2, 8])
def test_image_losses_see_the_same_least_noisy_examples_however_the_batch_is_split(parts):
    task = dataclasses.replace(
        helpers.experiment().task, decoded_share=0.3, image_losses={"x": Brightness()}
    )
    weights = Weights(helpers.random_params(task.network.param_shapes()), {})
    loss = jax.jit(lambda part: task.losses(weights, jax.random.key(0), part, 8)["x"])
    total = np.mean([loss(Batch(PIXELS[p::parts], np.arange(8)[p::parts])) for p in range(parts)])
    assert total == pytest.approx((PIXELS[-3:] / 127.5 - 1).mean() * 3 / 8, rel=1e-4)


@pytest.mark.parametrize("name", [name for name in PROCESSES if name != "isotropic"])
def test_each_process_learns_and_samples_from_a_run_without_its_data(name, tmp_path):
    photos = helpers.write_images(tmp_path / "photos", PIXELS)
    steps = {"sample.steps": 200} if name == "inverse_heat" else {}
    settings = {
        "process.name": name,
        "train.steps": 150,
        "train.log_every": 50,
        "train.checkpoint_every": 150,
        "model.multipliers": 1,
    }
    run = helpers.train(tmp_path / "run", photos, settings | steps)
    first, _, last = helpers.logged(run)
    assert last["denoising"] < 0.9 * first["denoising"]
    assert (last.get("kc", 0) != 0) == (name != "inverse_heat")
    photos.rename(tmp_path / "gone")
    assert diffnat_jax.load(run).sample(8).std() > 5


@pytest.mark.parametrize(
    ("method", "resampling"), [("bicubic", Image.BICUBIC), ("area", Image.BOX)]
)
@pytest.mark.parametrize("scale", [2, 4, 8])
def test_training_pairs_match_pillow(method, resampling, scale):
    upscaling, truth = Upscaling(scale, method, 4), helpers.crops(1, 64)
    low = Image.fromarray(truth[0]).resize((64 // scale,) * 2, resampling)
    assert np.abs(np.subtract(upscaling.shrink(truth)[0], low, dtype=int)).max() <= 2
    enlarged = (upscaling.enlarge(np.asarray(low)[None])[0] + 1) * 127.5
    assert np.abs(enlarged - np.asarray(low.resize((64, 64)))).mean() < 0.5


@pytest.mark.parametrize("size", [(32, 32), (36, 100), (200, 56)])
def test_tiles_cover_the_picture_and_blend_without_steps(size):
    picture, corners = helpers.crops(1, size[0], width=size[1])[0], tiling.origins(size, 32, 4)
    tiles = [picture[top : top + 32, left : left + 32] for top, left in corners]
    np.testing.assert_array_equal(tiling.blend(tiles, corners, size, 32), picture)
    disagreeing = [np.full((32, 32, 3), 20 * (index % 2)) for index in range(len(corners))]
    blended = tiling.blend(disagreeing, corners, size, 32).astype(int)
    assert max(np.abs(np.diff(blended, axis=axis)).max() for axis in (0, 1)) <= 5


def test_overlapping_tiles_share_their_noise():
    task = helpers.experiment({"sr.scale": 2}).task
    first, second = (
        generation.white_noise(task, jax.random.key(0), np.array(o)) for o in ([0, 0], [1, 2])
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

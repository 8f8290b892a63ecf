import jax
import numpy as np
import pytest
import scipy.stats

import diffnat_jax
from diffnat_jax.data.batches import Batch
from diffnat_jax.diffusion import PROCESSES
from diffnat_jax.networks.network import Conditioning
from diffnat_jax.objective.forward import Draws
from diffnat_jax.pretrained import lpips
from tests import helpers, toys

PIXELS, KEY = helpers.crops(8, 16), jax.random.key(0)


def test_times_are_uniform_and_stratified_and_half_the_images_flip():
    draws = Draws.of(Batch(None, np.arange(1000)), KEY, 1000, (1, 1, 1))
    assert scipy.stats.kstest(draws.uniform, "uniform").statistic <= 1e-3
    assert draws.flip.mean() == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize(
    ("name", "settings", "weight", "fades"),
    [
        ("kc", {}, 2e-4, True),
        ("kc", {"kc.weight": 1, "kc.fade": False}, 1, False),
        ("lpips", {"kc.weight": 0, "lpips.weight": 0.3}, 0.3, True),
        ("lpips", {"kc.weight": 0, "lpips.weight": 2, "lpips.fade": False}, 2, False),
    ],
)
def test_image_terms_have_their_weight_and_their_fade(name, settings, weight, fades, monkeypatch):
    def distance(network, params, first, second):
        return ((first - second) ** 2).mean((1, 2, 3))

    monkeypatch.setattr(lpips, "load", lambda _: ({}, ""))
    monkeypatch.setattr(lpips, "distance", distance)
    built = helpers.experiment({"data.flip": False, "data.resolution": 16, **settings})
    objective = toys.replaced(built, network=toys.Perceptron()).objective
    task, images = objective.task, PIXELS / 127.5 - 1
    batch_of, constants = helpers.prepared(objective, PIXELS)
    params, batch = helpers.random_params(task.param_shapes, scale=0.5), batch_of(np.arange(8))
    draws = Draws.of(batch, KEY, 8, task.shape)
    t = task.process.training_time(draws.uniform)[:, None, None, None]
    a, s = task.process.scales(t)
    noisy = a * images + s * draws.noise
    estimate = a * noisy - s * task.denoiser(helpers.unfrozen(params), Conditioning())(noisy, t)
    values = (
        diffnat_jax.kurtosis_spread(estimate)
        if name == "kc"
        else distance("", {}, estimate, images)
    )
    expected = weight * (values * (a.ravel() ** 2 if fades else 1)).mean()
    assert jax.jit(objective.losses)(params, constants, KEY, batch)[name] == helpers.near(
        expected, rel=1e-3
    )


@pytest.mark.parametrize("name", [name for name in PROCESSES if name != "isotropic"])
def test_each_process_learns_and_samples_from_a_run_without_its_data(name, tmp_path):
    photos = helpers.write_images(tmp_path / "photos", helpers.crops(8, 8))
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

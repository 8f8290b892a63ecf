"""Training and scoring from Python."""

import concurrent.futures
import os
import signal

import numpy as np
import pytest
import skimage.metrics
from PIL import Image

import diffnat_jax
from diffnat_jax import UserError
from diffnat_jax.training import loop
from tests import helpers


def test_an_array_trains_like_its_files_also_in_a_thread(run, photos, tmp_path):
    config = diffnat_jax.recipe(
        helpers.TINY, {"data.source": helpers.read_images(photos), "train.steps": 1e1}
    )
    assert "'data.source': '<images>'" in repr(config)
    assert repr(diffnat_jax.recipe("photos", {"seed": 3})) == "recipe('photos', {'seed': 3})"
    with concurrent.futures.ThreadPoolExecutor() as pool:
        pool.submit(diffnat_jax.train, config, tmp_path).result()
    config.train.steps, config.data.source = 20, list(helpers.read_images(photos))
    model = diffnat_jax.train(config, tmp_path)
    helpers.assert_same_bits(helpers.state(tmp_path), helpers.state(run))
    np.testing.assert_array_equal(model.sample(8), diffnat_jax.load(run).sample(8))
    assert helpers.diffnat_json("eval", "--workdir", tmp_path, "--metrics=kurtosis")["step"] == 20


def test_an_interrupt_saves_and_the_run_goes_on_without_its_config(
    run, photos, tmp_path, monkeypatch
):
    monkeypatch.setattr(loop.ProgressBar, "advance", lambda _: os.kill(os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt, match="saved at step 2"):
        diffnat_jax.train(diffnat_jax.recipe(helpers.TINY, {"data.source": photos}), tmp_path)
    monkeypatch.undo()
    helpers.assert_same_bits(
        diffnat_jax.train(None, tmp_path).weights.params, helpers.state(run).ema
    )


def test_score_takes_arrays_lists_pillow_images_and_files(tmp_path):
    truth = helpers.crops(3, 16, width=24)
    ours = truth // 8 * 8
    expected = np.mean(
        [skimage.metrics.peak_signal_noise_ratio(*pair) for pair in zip(truth, ours, strict=True)]
    )
    for reference in (
        truth,
        list(truth),
        list(map(Image.fromarray, truth)),
        helpers.write_images(tmp_path, truth),
    ):
        assert diffnat_jax.score(ours, reference, metrics=["psnr"]) == {
            "psnr": pytest.approx(expected)
        }
    grey = skimage.metrics.peak_signal_noise_ratio(truth[0, ..., 0], ours[0, ..., 0])
    for pick in (np.s_[0, ..., 0], np.s_[0, ..., :1], np.s_[:1, ..., 0]):
        assert diffnat_jax.score(ours[pick], truth[pick], "psnr")["psnr"] == pytest.approx(grey)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (np.zeros((2, 8, 8, 3)), "must be uint8, not float64"),
        (np.zeros((2, 3, 8, 8), np.uint8), "channels last"),
        ([], "no images"),
    ],
)
def test_arrays_that_could_be_misread_are_refused(images, message):
    with pytest.raises(UserError, match=message):
        diffnat_jax.score(images, metrics=["kurtosis"])


def test_grey_images_that_are_not_square_from_files_to_export(tmp_path):
    pictures = helpers.crops(8, 32, width=64)
    photos, settings = helpers.write_images(tmp_path / "photos", pictures), {"data.channels": 1}
    settings |= {"data.resolution": "8,12", "train.steps": 2, "train.preview_every": 2}
    dataset = (
        helpers.experiment(settings | {"data.source": photos}).objective.streams[0].images.load()
    )
    expected = Image.fromarray(pictures[0, :, 8:56]).resize((12, 8)).convert("L")
    np.testing.assert_array_equal(dataset.fields.pixels[0, ..., 0], expected)

    run = helpers.train(tmp_path / "run", photos, settings)
    helpers.diffnat("export", run, "--out", tmp_path / "export")
    helpers.diffnat("sample", tmp_path / "export", "--steps=4", "--out", tmp_path / "samples")
    assert Image.open(tmp_path / "samples/000000.png").mode == "L"
    np.testing.assert_array_equal(
        helpers.read_images(tmp_path / "samples")[..., None], diffnat_jax.load(run).sample()
    )
    scores = helpers.diffnat_json("eval", "--workdir", run, "--metrics=kurtosis")
    real = diffnat_jax.kurtosis_spread(np.asarray(dataset.fields.pixels)).mean()
    assert scores["kurtosis_spread_reference"] == helpers.near(real, rel=1e-3)
    edit = ["sdedit", run, photos, "--strength=0.02", "--out", tmp_path / "edits"]
    assert helpers.diffnat_json(*edit)["psnr"] > 20


def test_the_version_is_the_changelogs_newest(capsys):
    with pytest.raises(SystemExit):
        helpers.cli.main(["--version"])
    newest = (helpers.ROOT / "CHANGELOG.md").read_text().split("\n## ")[1].split()[0]
    assert capsys.readouterr().out == f"diffnat {newest}\n"

import tracemalloc

import jax
import numpy as np
import pytest
import pywt
import scipy.stats
import skimage.color
import skimage.metrics
from PIL import Image, ImageFilter

import diffnat_jax
from diffnat_jax.data.sources import open_source
from diffnat_jax.evaluation import features, image_sets
from diffnat_jax.evaluation.extractors import Extractor
from diffnat_jax.naturalness.kurtosis import kurtosis_of_any_size
from tests import helpers
from tests.helpers import REAL_DATA, diffnat_json, refusal, write_images

TRUTH = helpers.crops(3, 40, width=33)


def blurred(radius):
    return np.stack(
        [Image.fromarray(image).filter(ImageFilter.GaussianBlur(radius)) for image in TRUTH]
    )


@pytest.mark.parametrize("luma", [False, True])
def test_psnr_and_ssim_match_scikit_image(luma, tmp_path):
    ours, truth = (
        write_images(tmp_path / "a", blurred(1)),
        write_images(tmp_path / "b", TRUTH, "bmp"),
    )
    write_images(truth / "namesakes", TRUTH[::-1])
    result = diffnat_json(
        "score", ours, "--reference", truth, "--metrics=psnr,ssim", *["--luma", "--border=3"] * luma
    )
    pairs = np.stack([blurred(1), TRUTH], axis=1)
    pairs = skimage.color.rgb2ycbcr(pairs).round()[:, :, 3:-3, 3:-3, :1] if luma else pairs
    window = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": -1}
    psnr = [skimage.metrics.peak_signal_noise_ratio(*pair, data_range=255) for pair in pairs]
    ssim = [
        skimage.metrics.structural_similarity(*pair, data_range=255, **window) for pair in pairs
    ]
    assert (result["psnr"], result["ssim"]) == pytest.approx(
        (np.mean(psnr), np.mean(ssim)), rel=1e-4
    )
    assert result["protocol"]["psnr"]["channels"] == ("BT.601 Y" if luma else "RGB")


@helpers.needs_real_data("set5_x4")
def test_bicubic_on_set5_gives_the_published_scores(tmp_path):
    for path in (REAL_DATA / "set5_x4/lr").iterdir():
        low = Image.open(path)
        low.resize((4 * low.width, 4 * low.height)).save(tmp_path / path.name)
    result = diffnat_json(
        "score",
        tmp_path,
        "--reference",
        REAL_DATA / "set5_x4/hr",
        "--metrics=psnr,ssim",
        "--luma",
        "--border=4",
    )
    assert (round(result["psnr"], 2), round(result["ssim"], 4)) == (28.42, 0.8101)


def test_pairs_must_have_one_name_and_one_size(tmp_path):
    ours = write_images(tmp_path / "a", TRUTH)
    command = ["score", ours, "--metrics=psnr", "--reference"]
    assert "000002.png" in refusal(*command, write_images(tmp_path / "b", TRUTH[:2]))
    assert "its reference is 33×20" in refusal(
        *command, write_images(tmp_path / "c", TRUTH[:, :20])
    )
    assert "--reference is needed" in refusal(*command[:-1])


def test_one_odd_image_does_not_change_how_the_reference_is_prepared():
    samples, reference = list(helpers.crops(4, 16)), helpers.crops(3, 40, seed=1)
    plain, odd = (
        diffnat_jax.score(images, reference, "kurtosis")["kurtosis_spread_reference"]
        for images in (samples, [*samples, helpers.crops(1, 17, width=16)[0]])
    )
    assert (
        plain
        == odd
        != diffnat_jax.score(samples, reference, "kurtosis", native=True)[
            "kurtosis_spread_reference"
        ]
    )


def test_kurtosis_of_photos_of_many_sizes_compiles_nothing_new():
    diffnat_jax.score(helpers.crops(1, 9), metrics="kurtosis")
    photos = [
        helpers.crops(1, height, width=width)[0] for height, width in ((5, 7), (33, 20), (270, 400))
    ]
    with jax.no_tracing():
        ours = list(map(kurtosis_of_any_size, photos))
    for photo, found in zip(photos, ours, strict=True):
        bands = [pywt.dwt2(photo.astype(float), f"db{n}", axes=(0, 1))[1] for n in range(1, 28)]
        expected = [[scipy.stats.kurtosis(band, None) for band in three] for three in bands]
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)
    assert diffnat_jax.score(photos, metrics="kurtosis")["kurtosis_spread"] == pytest.approx(
        np.ptp(ours, (1, 2)).mean()
    )


def mean_colour(seen, fail_at=None):
    def prepare(picture):
        if picture.name == fail_at:
            raise KeyboardInterrupt
        seen.append(picture.name)
        return picture.pixels

    extractor = Extractor({"extractor": "mean colour"}, prepare, lambda _, x: x.mean((1, 2)))
    return {"mean": features.Batcher(extractor)}


def test_an_interrupted_extraction_resumes_and_a_finished_one_is_reused():
    pixels, seen = helpers.crops(600, 4, seed=7), []
    with pytest.raises(KeyboardInterrupt):
        features.extract(image_sets.from_pixels("", pixels), mean_colour([], fail_at="450"))
    for _ in range(2):
        found = features.extract(image_sets.from_pixels("", pixels), mean_colour(seen))
        np.testing.assert_allclose(found.arrays["mean"], pixels.mean((1, 2)), rtol=1e-6)
    assert sorted(map(int, seen)) == list(range(400, 600))


def test_mixed_sizes_keep_their_order_and_unreadable_files_are_left_out(tmp_path):
    pixels = [TRUTH[0], TRUTH[1][:20], TRUTH[2]]
    (write_images(tmp_path, pixels) / "000001a.png").write_text("not an image")
    found = features.extract(image_sets.from_source(open_source(str(tmp_path))), mean_colour([]))
    np.testing.assert_allclose(found.arrays["mean"], [p.mean((0, 1)) for p in pixels], rtol=1e-6)


def test_memory_at_fifty_thousand_images_is_not_that_of_their_pixels():
    pixels = np.broadcast_to(helpers.crops(1, 32)[0], (50_000, 32, 32, 3))

    def load(rows):
        return lambda _: (image_sets.Picture("", pixels[i].copy()) for i in rows)

    parts = [
        image_sets.Part(f"memory-{i}", 500, load(range(i, i + 500))) for i in range(0, 50_000, 500)
    ]
    tracemalloc.start()
    found = features.extract(image_sets.ImageSet("", 50_000, lambda: parts, {}), mean_colour([]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.arrays["mean"].shape == (50_000, 3)
    assert peak < pixels.size / 10

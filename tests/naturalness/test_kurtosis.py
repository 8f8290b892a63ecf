import jax
import jax.numpy as jnp
import numpy as np
import pytest
import pywt
import scipy.stats

import diffnat_jax
from diffnat_jax import UserError, kc_loss, kurtosis_spread, subband_kurtosis
from tests.helpers import crops


def reference(image, approximation=False):
    rows = []
    for order in range(1, 28):
        low, details = pywt.dwt2(image.astype(float), f"db{order}", "symmetric", axes=(0, 1))
        rows.append(
            [scipy.stats.kurtosis(band.ravel()) for band in [*details, *[low] * approximation]]
        )
    return np.array(rows)


# The last two are cut into tiles, along one axis and along both.
@pytest.mark.parametrize("size", [(32, 32), (33, 8), (3, 8), (33, 401), (350, 401)])
def test_matches_pywavelets(size):
    images = crops(2, size[0], width=size[1])
    expected = [reference(image) for image in images]
    np.testing.assert_allclose(subband_kurtosis(images), expected, atol=1e-3)


def test_approximation_band_grey_images_and_any_range():
    grey = crops(1, 32)[..., :1]
    ours = subband_kurtosis(grey / 127.5 - 1, approximation=True)
    np.testing.assert_allclose(ours[0], reference(grey[0], approximation=True), atol=1e-3)


def test_moments_are_centred_where_a_band_has_a_mean():
    stripes = crops(1, 32) / 8 + 200 * (np.arange(32) % 2)[:, None]
    np.testing.assert_allclose(subband_kurtosis(stripes)[0], reference(stripes[0]), rtol=1e-3)


@pytest.mark.parametrize("size", [(32, 32), (33, 401)])
def test_spread_and_gradient_match_finite_differences_of_pywavelets(size):
    images = crops(2, size[0], width=size[1]) / 255
    value, gradient = jax.value_and_grad(lambda x: kurtosis_spread(x).sum())(jnp.asarray(images))
    direction = np.random.default_rng(0).normal(size=images.shape)

    def total(x):
        return sum(np.ptp(reference(image)) for image in x)

    slope = (total(images + 1e-7 * direction) - total(images - 1e-7 * direction)) / 2e-7
    assert value == pytest.approx(total(images), abs=1e-3)
    assert (gradient * direction).sum() == pytest.approx(slope, rel=2e-3)


def test_flat_images_give_finite_values_and_gradients():
    colours = jnp.array([[0, 0, 0], [1, 1, 1], [0.3, -0.7, 0.9], [1e-20, 0, 0]])
    images = jnp.broadcast_to(colours[:, None, None], (4, 32, 32, 3))
    value, gradient = jax.value_and_grad(kc_loss)(images, weight=1)
    assert value == pytest.approx(0, abs=0.05)
    assert np.isfinite(gradient).all()


def test_a_large_batch_is_chunked_without_changing_values():
    images = crops(12, 32)
    np.testing.assert_allclose(
        subband_kurtosis(images)[-2:], subband_kurtosis(images[-2:]), atol=1e-4
    )


def test_loss_fades_with_the_signal_and_is_gentle_by_default():
    images = crops(2, 32)
    spreads = [np.ptp(reference(image)) for image in images]
    assert kc_loss(images, weight=1) == pytest.approx(np.mean(spreads), rel=1e-4)
    alpha_bar = jnp.array([0.5, 0]).reshape(2, 1, 1, 1)
    assert kc_loss(images, alpha_bar) == pytest.approx(2e-4 * spreads[0] / 4, rel=1e-4)


@pytest.mark.parametrize("shape", [(32, 32, 3), (2, 3, 32, 32)])
def test_other_layouts_are_refused(shape):
    with pytest.raises(UserError, match="batch, height, width, channels"):
        diffnat_jax.kurtosis_spread(np.zeros(shape))

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from diffnat_jax import UserError
from diffnat_jax.diffusers_io import unet_config
from diffnat_jax.networks import layers, winograd
from diffnat_jax.networks.network import Conditioning
from diffnat_jax.networks.unet import UNet
from diffnat_jax.weights import torch_layout
from tests.helpers import assert_same_bits, experiment, random_params, relative_error

X = jax.random.normal(jax.random.key(0), (2, 5, 6, 8))


def test_folded_upsampling_equals_doubling_then_convolving():
    params = random_params(jax.eval_shape(nn.Conv(4, (3, 3)).init, jax.random.key(0), X))
    expected = nn.Conv(4, (3, 3)).apply(params, X.repeat(2, 1).repeat(2, 2))
    np.testing.assert_allclose(layers.Conv(4, upsample=True).apply(params, X), expected, atol=1e-5)


def test_winograd_equals_the_direct_convolution_with_both_gradients():
    x, cotangent, kernel = (
        jax.random.normal(jax.random.key(0), shape)
        for shape in ((2, 16, 20, 96), (2, 16, 20, 100), (3, 3, 96, 100))
    )
    assert winograd.suits(x, kernel)
    results = []
    for padding in ([(1, 1)] * 2, "SAME"):
        output, pull = jax.vjp(
            functools.partial(layers.convolve, stride=1, padding=padding), x, kernel
        )
        results.append((output, *pull(cotangent)))
    assert all(0 < relative_error(*pair) < 1e-5 for pair in zip(*results, strict=True))


def test_group_norm_with_modulation_equals_flax():
    params = random_params(jax.eval_shape(nn.GroupNorm(2).init, jax.random.key(0), X))
    scale, shift = X[:, :1, :1], X[:, 1:2, :1]
    expected = nn.GroupNorm(2, epsilon=1e-5).apply(params, X + 3) * (1 + scale) + shift
    modulation = jnp.concatenate([scale, shift], -1)[:, 0, 0]
    np.testing.assert_allclose(
        layers.GroupNorm(2, 1e-5).apply(params, X + 3, modulation), expected, atol=1e-5
    )


def test_dropout_has_its_rate_and_is_independent_across_examples_layers_and_neighbours():
    ones, seeds = jnp.ones((2, 200_000)), jnp.array([[1, 2], [2, 2]], jnp.uint32)
    first, second = (np.asarray(layers.dropout(ones, 0.1, seeds, name)) for name in "ab")
    assert (first == 0).mean() == pytest.approx(0.1, abs=0.003)
    assert first.mean() == pytest.approx(1, abs=0.003)
    correlations = np.corrcoef([first[0], second[0], np.roll(first[0], 7), first[1]])
    assert np.abs(correlations - np.eye(4)).max() < 0.01
    np.testing.assert_array_equal(layers.dropout(ones[1:], 0.1, seeds[1:], "a")[0], first[1])


def test_cifar10_recipe_has_the_published_parameter_count():
    shapes = experiment(recipe="cifar10_kc").task.param_shapes
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes)) == 35_746_307


@pytest.mark.parametrize("style", ["ddpm", "adm"])
def test_diffusers_format_round_trip(style):
    task = experiment({"model.style": style, "model.attention_at": 4}).task
    network, params = task.network, random_params(task.param_shapes)
    assert (
        unet_config.from_config(unet_config.to_config(network.architecture), "")
        == network.architecture
    )
    assert_same_bits(
        torch_layout.from_torch(torch_layout.to_torch(params), task.param_shapes, ""), params
    )


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("time_embedding_type", "fourier"),
        ("up_block_types", ["SkipUpBlock2D"] * 2),
        ("_class_name", "UNet3D"),
    ],
)
def test_other_architectures_are_refused_by_name(key, value):
    config = unet_config.to_config(experiment().task.network.architecture)
    with pytest.raises(UserError, match=key):
        unet_config.from_config(config | {key: value}, "model")


def test_bfloat16_follows_float32():
    task = experiment({"model.attention_at": 4}).task
    spec, variables = task.network.architecture, {"params": random_params(task.param_shapes)}
    x, t = jax.random.normal(jax.random.key(0), (2, 8, 8, 3)), jnp.array([3.0, 997.0])
    full, half = (
        jax.jit(UNet(spec, dtype=d).apply)(variables, x, t, Conditioning(), None)
        for d in (jnp.float32, jnp.bfloat16)
    )
    assert half.dtype == jnp.float32
    assert 0 < relative_error(half, full) < 0.03


@pytest.mark.parametrize("layer", [layers.Conv(4), layers.Dense(4)], ids=["conv", "dense"])
def test_a_bias_gradient_over_many_pixels_is_not_summed_in_bfloat16(layer):
    x = jnp.ones((8, 32, 32, 2), jnp.bfloat16)
    params = layer.init(jax.random.key(0), x)
    gradient = jax.jit(jax.grad(lambda p: (layer.apply(p, x).astype(float) * 0.375).sum()))(params)
    np.testing.assert_array_equal(gradient["params"]["bias"], 0.375 * 8 * 32 * 32)

"""The KC loss's value and gradient, against one jaxwt call for each wavelet."""

import argparse
import functools

import jax
import jax.numpy as jnp
import jaxwt
import numpy as np
from jax import Array

from benchmarks.common import medians, print_header, print_row
from diffnat_jax import kurtosis_spread, parallel


def spread_by_jaxwt(images: Array) -> Array:
    planes = images.transpose(0, 3, 1, 2).reshape(-1, *images.shape[1:3])
    values = []
    for order in range(1, 28):
        for band in jaxwt.wavedec2(planes, f"db{order}", mode="symmetric", level=1)[1]:
            pooled = band.reshape(len(images), -1)
            values.append(jnp.mean(jax.nn.standardize(pooled, axis=1, epsilon=0) ** 4, axis=1))
    return jnp.ptp(jnp.stack(values), axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=["16x32", "8x64", "1x256"], help="BATCHxSIDE")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print(parallel.start())
    print_header("Images", "Ours (ms)", "jaxwt (ms)", "Ratio")
    for size in arguments.sizes:
        batch, side = map(int, size.split("x"))
        images = jnp.asarray(
            np.random.default_rng(0).laplace(size=(batch, side, side, 3)), jnp.float32
        )
        calls = [
            functools.partial(jax.jit(jax.value_and_grad(lambda x, f=spread: f(x).mean())), images)
            for spread in (kurtosis_spread, spread_by_jaxwt)
        ]
        [ours], [theirs] = (
            medians(calls[:1], 10 * arguments.rounds),
            medians(calls[1:], arguments.rounds),
        )
        print_row(f"{batch} × {side}²", 1e3 * ours, round(1e3 * theirs), f"{theirs / ours:.0f}×")


if __name__ == "__main__":
    main()

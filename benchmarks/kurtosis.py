"""The KC loss's value and gradient, against one jaxwt or ptwt call for each wavelet."""

import argparse
import functools
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import jaxwt
import numpy as np
from jax import Array

from benchmarks import contest, processes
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


def _in_jax(batch: int, side: int, rounds: int) -> tuple[str, float, float]:
    """The devices, our seconds, and jaxwt's."""
    devices = parallel.start()
    images = jnp.asarray(np.random.default_rng(0).laplace(size=(batch, side, side, 3)), jnp.float32)
    ours, theirs = (
        functools.partial(jax.jit(jax.value_and_grad(lambda x, f=spread: f(x).mean())), images)
        for spread in (kurtosis_spread, spread_by_jaxwt)
    )
    return devices, medians([ours], 10 * rounds)[0], medians([theirs], rounds)[0]


def _by_ptwt(batch: int, side: int, rounds: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        peer = processes.peer("kurtosis.both_ways", "default", log, 1, batch=batch, side=side)
        [(_, timing)] = contest.timings({"ptwt": peer}, rounds, 1)
    if isinstance(timing, ChildProcessError):
        raise timing
    return timing.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=["16x32", "8x64", "1x256"], help="BATCHxSIDE")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print_header("Images", "Ours (ms)", "jaxwt (ms)", "ptwt (ms)", "Ours to the faster")
    for size in arguments.sizes:
        batch, side = map(int, size.split("x"))
        devices, ours, by_jaxwt = processes.apart(_in_jax, batch, side, arguments.rounds)
        others = by_jaxwt, _by_ptwt(batch, side, arguments.rounds)
        milliseconds = (round(1e3 * seconds) for seconds in others)
        print_row(f"{batch} × {side}²", 1e3 * ours, *milliseconds, f"{min(others) / ours:.0f}×")
    print(f"\n{devices}")


if __name__ == "__main__":
    main()

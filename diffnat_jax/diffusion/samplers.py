"""Samplers: small functions of a denoiser, all driven by one scan."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from diffnat_jax.diffusion.process import Prediction, Process

Denoiser = Callable[[Array, Array], Array]  # (x_t, t) to the network's output


class Point(NamedTuple):
    """A place on the way back, with the estimate and the time of the step that led there."""

    noisy: Array
    clean: Array
    previous_time: Array


@dataclasses.dataclass(frozen=True)
class ReverseProcess:
    """A process and the denoiser that reverses it."""

    process: Process
    denoiser: Denoiser
    clip: float | None = 1.0  # bound on the clean-image estimate

    def clipped(self, clean: Array) -> Array:
        return clean if self.clip is None else jnp.clip(clean, -self.clip, self.clip)

    def predict(self, noisy: Array, t: Array) -> Prediction:
        output = self.denoiser(noisy, t)
        return Prediction(output, self.clipped(self.process.estimate(output, noisy, t)))


# (reverse, point at t, prediction there, t, s, white noise) to x_s
Sampler = Callable[[ReverseProcess, Point, Prediction, Array, Array, Array], Array]


def ancestral(
    reverse: ReverseProcess, at: Point, prediction: Prediction, t: Array, s: Array, z: Array
) -> Array:
    return reverse.process.step(at.noisy, prediction, t, s, z)


def euler(
    reverse: ReverseProcess, at: Point, prediction: Prediction, t: Array, s: Array, z: Array
) -> Array:
    """The first-order deterministic step, which for diffusion is DDIM."""
    return reverse.process.step(at.noisy, prediction, t, s)


def heun(
    reverse: ReverseProcess, at: Point, prediction: Prediction, t: Array, s: Array, z: Array
) -> Array:
    """Euler there and back misses its start by twice the error of one step.

    For a flow this is the usual mean of two velocities. The last step has no way back.
    """
    there = reverse.process.step(at.noisy, prediction, t, s)

    def corrected() -> Array:
        back = reverse.process.step(there, reverse.predict(there, s), s, t)
        return there - (back - at.noisy) / 2

    return jax.lax.cond(s.max() > 0, corrected, lambda: there)


def dpmpp_2m(
    reverse: ReverseProcess, at: Point, prediction: Prediction, t: Array, s: Array, z: Array
) -> Array:
    """DPM-Solver++(2M) (Lu et al. 2022): DDIM with the estimate extrapolated in log SNR."""

    def log_ratio(time: Array) -> Array:
        signal, noise = reverse.process.scales(time)
        return jnp.log(signal) - jnp.log(noise)

    reach = (log_ratio(s) - log_ratio(t)) / (log_ratio(t) - log_ratio(at.previous_time)) / 2
    # First order on the first step, which has no history, and on the last, which is unbounded.
    reach = jnp.where((at.previous_time > t) & (s > 0), reach, 0)
    clean = prediction.clean + reach * (prediction.clean - at.clean)
    return reverse.process.step(at.noisy, prediction._replace(clean=clean), t, s)


SAMPLERS: dict[str, Sampler] = {
    "ancestral": ancestral,
    "ddim": euler,
    "euler": euler,
    "heun": heun,
    "dpmpp_2m": dpmpp_2m,
}


def run(
    reverse: ReverseProcess,
    sampler: str,
    noisy: Array,
    times: Array,
    noise: Callable[[Array], Array],
) -> tuple[Array, Array]:
    """Takes `noisy` from `times[0]` to `times[-1]`. `noise(i)` is step i's white noise.

    Returns the result, and every step's clean-image estimate as `[steps, B, H, W, C]`, which costs
    nothing under `jit` unless it is used.
    """
    by_example = jnp.broadcast_to(
        times[:, None, None, None, None], (len(times), len(noisy), 1, 1, 1)
    )

    def advance(at: Point, step: tuple[Array, Array, Array]) -> tuple[Point, Array]:
        index, t, s = step
        prediction = reverse.predict(at.noisy, t)
        moved = SAMPLERS[sampler](reverse, at, prediction, t, s, noise(index))
        return Point(moved, prediction.clean, t), prediction.clean

    start = Point(noisy, jnp.zeros_like(noisy), by_example[0])
    steps = jnp.arange(len(times) - 1), by_example[:-1], by_example[1:]
    end, estimates = jax.lax.scan(advance, start, steps)
    return end.noisy, estimates

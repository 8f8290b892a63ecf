"""Ideas that the study screens, which the product does not have. Each alters an experiment."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from diffnat_jax import kurtosis_spread, subband_kurtosis
from diffnat_jax.build import Experiment
from diffnat_jax.diffusion.flow import Flow
from diffnat_jax.diffusion.process import Corruption
from diffnat_jax.tasks.task import Task
from diffnat_jax.training.optimization import Optimization


def _bands(images: Array) -> Array:
    return subband_kurtosis(images).reshape(len(images), -1)


def _log_bands(images: Array) -> Array:
    return jnp.log(_bands(images) + 4)


def _halved(images: Array) -> Array:
    batch, height, width, channels = images.shape
    return images.reshape(batch, height // 2, 2, width // 2, 2, channels).mean((2, 4))


def _deviation(bands: Array) -> Array:
    return jnp.abs(bands - bands.mean(1, keepdims=True)).mean(1)


def _batch_distance(estimate: Array, truth: Array, share: Array) -> Array:
    """The Wasserstein distance of each band's kurtosis, over the less noisy half of the batch."""
    ours, theirs = (jnp.sort(_log_bands(x[len(x) // 2 :]), axis=0) for x in (estimate, truth))
    return jnp.abs(ours - theirs).mean()


# (estimate, truth, ᾱ) to a value for each example
FORMS: dict[str, Callable[[Array, Array, Array], Array]] = {
    "spread": lambda x, truth, share: share * kurtosis_spread(x),
    "low noise": lambda x, truth, share: (share > 0.9) * kurtosis_spread(x),
    "luma": lambda x, truth, share: (
        share * kurtosis_spread((x @ jnp.array([0.299, 0.587, 0.114]))[..., None])
    ),
    "two levels": lambda x, truth, share: (
        share * (kurtosis_spread(x) + kurtosis_spread(_halved(x)))
    ),
    "mean deviation": lambda x, truth, share: share * _deviation(_bands(x)),
    "batch": _batch_distance,
}


@dataclasses.dataclass(frozen=True)
class Form:
    name: str
    weight: float
    fade = True

    def load(self) -> None:
        return None

    def __call__(self, params: Any, estimate: Array, truth: Array, emphasis: Array) -> Array:
        return self.weight * jnp.mean(FORMS[self.name](estimate, truth, emphasis))


def _with_task(built: Experiment, **changes: Any) -> Experiment:
    return dataclasses.replace(built, task=dataclasses.replace(built.task, **changes))


@dataclasses.dataclass(frozen=True)
class WithForm:
    form: Form

    def __call__(self, built: Experiment) -> Experiment:
        return _with_task(built, image_losses={"kc": self.form})


@dataclasses.dataclass(frozen=True)
class _TwoStepTask(Task):
    """KC on the estimate after a deterministic step to t / 2, instead of on the posterior mean."""

    def losses(self, weights: Any, key: Array, part: Any, batch_size: int) -> dict[str, Array]:
        terms = Task.losses(
            dataclasses.replace(self, image_losses={}), weights, key, part, batch_size
        )
        half = len(part.index) // 2
        draws = self.draw(key, part.index[half:], batch_size)
        t, process = self.process.training_time(draws.uniform)[:, None, None, None], self.process
        images = part.pixels[half:] / 127.5 - 1
        denoise, noisy = (
            self.denoiser(weights.params),
            process.corrupt(images, draws.noise, t).noisy,
        )
        first = process.estimate(denoise(noisy, t), noisy, t)
        (a, s), (a_half, s_half) = process.scales(t), process.scales(t / 2)
        noisy = jax.lax.stop_gradient(a_half * first + s_half * (noisy - a * first) / s)
        second = process.estimate(denoise(noisy, t / 2), noisy, t / 2)
        share = process.signal_share(t).ravel() / 2
        return terms | {"kc": self.image_losses["kc"](None, second, images, share)}


@dataclasses.dataclass(frozen=True)
class OnTwoSteps:
    def __call__(self, built: Experiment) -> Experiment:
        return dataclasses.replace(built, task=_TwoStepTask(**vars(built.task)))


@dataclasses.dataclass(frozen=True)
class _GuidedFlow(Flow):
    """Moves each low-noise estimate by `reach` (RMS) to bring its mean kurtosis to `target`."""

    reach: float = 0.0
    target: float = 0.0

    def estimate(self, output: Array, noisy: Array, t: Array) -> Array:
        clean = super().estimate(output, noisy, t)

        def guided() -> Array:
            level, pull = jax.vjp(lambda x: _log_bands(x).mean(1), clean)
            [slope] = pull(jnp.ones_like(level))
            slope /= jnp.sqrt(jnp.mean(slope**2, (1, 2, 3), keepdims=True)) + 1e-12
            return (
                clean
                + self.reach * jnp.tanh(4 * (self.target - level))[:, None, None, None] * slope
            )

        return jax.lax.cond(t.max() < 0.31, guided, lambda: clean)


@dataclasses.dataclass(frozen=True)
class Guided:
    reach: float
    target: float  # the data's mean of log(κ + 4)

    def __call__(self, built: Experiment) -> Experiment:
        return _with_task(built, process=_GuidedFlow(reach=self.reach, target=self.target))


@dataclasses.dataclass(frozen=True)
class _MinSnr(Flow):
    def corrupt(self, clean: Array, noise: Array, t: Array) -> Corruption:
        weight = jnp.minimum((1 - t) ** 2, 5 * t**2)
        return super().corrupt(clean, noise, t)._replace(weight=weight)


@dataclasses.dataclass(frozen=True)
class MinSnr:
    """Min-SNR-5 weighting (Hang et al. 2023), for the velocity."""

    def __call__(self, built: Experiment) -> Experiment:
        return _with_task(built, process=_MinSnr())


class _LongAverage(Optimization):
    def ema_share(self, updates: Array) -> Array:
        return 3 / (updates + 4)


@dataclasses.dataclass(frozen=True)
class LongAverage:
    def __call__(self, built: Experiment) -> Experiment:
        return dataclasses.replace(built, optimization=_LongAverage(**vars(built.optimization)))

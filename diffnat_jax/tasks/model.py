"""A task with its weights: what `diffnat_jax.load` returns."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from tqdm import tqdm

from diffnat_jax import parallel
from diffnat_jax.data.images import to_pixels, to_signed
from diffnat_jax.diffusion import samplers
from diffnat_jax.diffusion.process import Process
from diffnat_jax.errors import require, require_choice
from diffnat_jax.tasks.task import Task, Weights

# Pixels that a device works on at once, unless a batch size is given.
_CPU_PIXELS, _ACCELERATOR_PIXELS = 2**15, 2**19


@dataclasses.dataclass(frozen=True)
class Sampling:
    sampler: str
    steps: int

    @classmethod
    def of(cls, process: Process, sampler: str | None, steps: int | None) -> "Sampling":
        """Fills in the process's defaults, and checks the rest against it."""
        chosen = cls(
            sampler or process.samplers[0], process.default_steps if steps is None else steps
        )
        require_choice("For this noise process, the sampler", chosen.sampler, process.samplers)
        process.sampling_times(chosen.steps, 1)
        return chosen


def _generate(task: Task, sampler: str, trace: bool, shared: Any, rows: dict[str, Array]) -> Array:
    weights, seed, times = shared
    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(seed), rows["index"])
    prior_keys, memory_keys, step_keys = jax.vmap(lambda key: jax.random.split(key, 3), 0, 1)(keys)
    noise = samplers.white_noise(prior_keys, task.shape, 0)
    if "guide" in rows:
        t = jnp.broadcast_to(times[0], (len(noise), 1, 1, 1))
        start = task.process.corrupt(to_signed(rows["guide"]), noise, t).noisy
    else:
        memory = weights.frozen.get("prior")
        if memory is not None:
            memory = jax.vmap(jax.random.choice, (0, None))(memory_keys, memory)
        start = task.process.prior(noise, memory)
    backward = samplers.Backward(task.process, task.denoiser(weights.params), task.clip)
    result, estimates = samplers.run(backward, sampler, start, times, step_keys)
    return to_pixels(estimates if trace else result)


@dataclasses.dataclass(frozen=True)
class Model:
    """Image i depends on the seed and on i, not on the batch size or the number of devices."""

    task: Task
    weights: Weights
    defaults: Sampling
    # Shared by the copies that `with_params` makes, so that a run's checkpoints compile once.
    _programs: dict[Any, parallel.BatchMap] = dataclasses.field(default_factory=dict, repr=False)

    def with_params(self, params: Any) -> "Model":
        return dataclasses.replace(self, weights=self.weights._replace(params=params))

    def sampling(self, sampler: str | None = None, steps: int | None = None) -> Sampling:
        steps = self.defaults.steps if steps is None else steps
        return Sampling.of(self.task.process, sampler or self.defaults.sampler, steps)

    def sample(
        self,
        num: int = 16,
        seed: int = 0,
        steps: int | None = None,
        sampler: str | None = None,
        batch_size: int | None = None,
    ) -> np.ndarray:
        """`num` images, as uint8 `[num, H, W, 3]`."""
        require(num >= 1, f"The number of images must be at least 1, not {num}.")
        sampling = self.sampling(sampler, steps)
        return np.concatenate(list(self.generate(np.arange(num), seed, sampling, batch_size)))

    def generate(
        self,
        indices: np.ndarray,
        seed: int,
        sampling: Sampling,
        batch_size: int | None = None,
        guides: np.ndarray | None = None,
        strength: float = 1.0,
        trace: bool = False,
    ) -> Iterator[np.ndarray]:
        """The images with these indices, a batch at a time.

        With `guides` (uint8, one for each index), it starts from them, noised to `strength`:
        SDEdit. With `trace`, it gives every step's clean-image estimate, `[n, steps, H, W, 3]`.
        """
        require(0 <= seed < 2**32, f"The seed must be from 0 to 2³² − 1, not {seed}.")
        require(0 < strength <= 1, f"The strength must be above 0 and at most 1, not {strength}.")
        require(batch_size is None or batch_size >= 1, "The batch size must be at least 1.")
        size = self._even_batch(len(indices), batch_size)
        function = functools.partial(_generate, self.task, sampling.sampler, trace)
        program = self._programs.setdefault(
            (sampling.sampler, trace, size), parallel.BatchMap(function, size)
        )
        times = self.task.process.sampling_times(sampling.steps, strength)
        shared = parallel.replicate((self.weights, np.uint32(seed), times))
        with tqdm(total=len(indices), desc="Sampling", unit="image", delay=2, leave=False) as bar:
            for first in range(0, len(indices), size):
                rows = {"index": indices[first : first + size].astype(np.int32)}
                if guides is not None:
                    rows["guide"] = guides[first : first + size]
                yield program(shared, rows)
                bar.update(len(rows["index"]))

    def _even_batch(self, count: int, most: int | None) -> int:
        """The smallest batch that takes no more passes than `most` would."""
        budget = _ACCELERATOR_PIXELS if parallel.has_accelerator() else _CPU_PIXELS
        height, width = self.task.size
        most = most or parallel.device_count() * max(1, budget // (height * width))
        passes = -(-count // most)
        return parallel.round_up_to_devices(-(-count // passes))

"""A task with its weights: what `diffnat_jax.load` and `diffnat_jax.train` return."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from diffnat_jax import parallel, progress
from diffnat_jax.arrays import Params, shapes_of
from diffnat_jax.diffusion.sampling import Sampling, require_count
from diffnat_jax.errors import UserError, require
from diffnat_jax.inference import tiling
from diffnat_jax.inference.generation import Generator, Rows, Shared
from diffnat_jax.objective.conditions import Condition, LowResolution
from diffnat_jax.objective.task import Task
from diffnat_jax.objective.weights import Weights


def fitting_batch(task: Task) -> int:
    """The images that all devices work on at once, unless a batch size is given."""
    pixels = parallel.cpu_or_accelerator(2**15, 2**19)
    return parallel.device_count() * max(1, pixels // math.prod(task.size))


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Model:
    """Image i depends on the seed and on i, not on the batch size or the number of devices."""

    task: Task
    weights: Weights
    defaults: Sampling
    # Shared by the copies that `with_params` makes, so that a run's checkpoints compile once.
    _programs: dict[tuple[Any, ...], parallel.BatchMap] = dataclasses.field(default_factory=dict)

    def __repr__(self) -> str:
        task, count = self.task, sum(x.size for x in jax.tree.leaves(self.weights.params))
        kinds = [type(x) for x in (task.network, task.process, task.codec, task.condition)]
        parts = ", ".join(kind.__name__ for kind in kinds if kind is not Condition)
        return f"Model({parts}, {'×'.join(map(str, task.image_shape))}, {count:,} parameters)"

    def with_params(self, params: Params) -> "Model":
        return dataclasses.replace(self, weights=self.weights._replace(params=params))

    def sampling(self, **changes: Any) -> Sampling:
        """The defaults, with any of `Sampling`'s fields changed."""
        return self.defaults.changed(self.task.process, **changes)

    def sample(
        self,
        num: int = 16,
        seed: int = 0,
        steps: int | None = None,
        sampler: str | None = None,
        batch_size: int | None = None,
        prompt: str | Sequence[str] | None = None,
        negative_prompt: str | None = None,
        guidance: float | None = None,
    ) -> np.ndarray:
        """`num` images, as uint8 `[num, H, W, C]`. Several prompts are taken in turn."""
        require_count(num)
        sampling = self.sampling(
            sampler=sampler, steps=steps, seed=seed, batch_size=batch_size,
            prompt=prompt, negative_prompt=negative_prompt, guidance=guidance,
        )  # fmt: skip
        return np.stack(list(self.generate(sampling, np.arange(num))))

    def upscale(self, image: np.ndarray, **sampling: Any) -> np.ndarray:
        """Enlarges uint8 `[H, W, 3]` or `[H, W, 1]`, tile by tile. Takes `sample`'s keywords."""
        task, condition = self.task, self.task.condition
        if not isinstance(condition, LowResolution):
            raise UserError("This model does not upscale. Train one with a recipe such as demo_sr.")
        require(
            image.dtype == np.uint8 and image.shape[2:] in ((1,), (3,)) and image.size,
            f"An image must be uint8 [height, width, 3 or 1], not {image.dtype} {image.shape}.",
        )
        cell = math.lcm(condition.scale, task.codec.factor)  # in pixels of the large image

        def restore(low: np.ndarray, corners: np.ndarray) -> Iterator[np.ndarray]:
            rows = Rows(np.zeros(len(low), np.int32), low, origin=corners // cell)
            settings, side = self.sampling(**sampling), cell // task.codec.factor
            # Tiles keep one batch size, so that a new photo compiles nothing.
            size = settings.batch_size or fitting_batch(task)
            return self._run(Generator(task, settings.sampler, cell=side), size, settings, rows)

        return tiling.enlarged(image, condition.scale, task.image_shape, cell, restore)

    def generate(
        self,
        sampling: Sampling,
        index: np.ndarray,
        inputs: np.ndarray | None = None,
        start: np.ndarray | None = None,
        strength: float = 1.0,
        every_step: bool = False,
        quiet: bool = False,
    ) -> Iterator[np.ndarray]:
        """The images with these indices, one by one.

        `inputs` are the condition's, in place of those that `sampling` asks for. `start` has
        images that are noised to the time `strength`. `quiet` hides the progress bar.
        """
        require(0 < strength <= 1, f"The strength must be above 0 and at most 1, not {strength}.")
        # Equal batches, so that little of the last is padding.
        batches = math.ceil(len(index) / (sampling.batch_size or fitting_batch(self.task)))
        generator, size = (
            Generator(self.task, sampling.sampler, every_step),
            math.ceil(len(index) / batches),
        )
        rows = self._rows(sampling, index, inputs)._replace(start=start)
        return self._run(generator, size, sampling, rows, strength, quiet)

    def lower(self, sampling: Sampling, batch_size: int) -> jax.stages.Lowered:
        """The program that draws a batch. The weights may be shapes alone."""
        condition, inputs = self.task.condition, None
        if isinstance(condition, LowResolution):
            height, width, channels = self.task.image_shape
            inputs = np.zeros(
                (1, height // condition.scale, width // condition.scale, channels), np.uint8
            )
        row = jax.tree.map(lambda x: x[0], self._rows(sampling, np.arange(1), inputs))
        program = self._program(Generator(self.task, sampling.sampler), batch_size)
        return program.lower(*shapes_of((self._shared(self.weights, sampling, 1.0), row)))

    def _rows(self, sampling: Sampling, index: np.ndarray, inputs: np.ndarray | None) -> Rows:
        condition = self.task.condition
        inputs = condition.requested(sampling, index) if inputs is None else inputs
        return Rows(index.astype(np.int32), inputs, condition.null(sampling, index))

    def _shared(self, weights: Weights, sampling: Sampling, strength: float) -> Shared:
        times = self.task.process.sampling_times(sampling.steps, strength)
        guidance = None if sampling.guidance is None else np.float32(sampling.guidance)
        return Shared(weights, np.uint32(sampling.seed), times, guidance)

    def _program(self, generator: Generator, size: int) -> parallel.BatchMap:
        program = parallel.BatchMap(generator, size)
        key = generator.sampler, generator.every_step, generator.cell, program.batch_size
        return self._programs.setdefault(key, program)

    def _run(
        self,
        generator: Generator,
        size: int,
        sampling: Sampling,
        rows: Rows,
        strength: float = 1.0,
        quiet: bool = False,
    ) -> Iterator[np.ndarray]:
        shared = self._shared(self._on_devices, sampling, strength)
        images = itertools.chain.from_iterable(self._program(generator, size).batches(shared, rows))
        return iter(progress.counting("Sampling", len(rows.index), images, quiet))

    @functools.cached_property
    def _on_devices(self) -> Weights:
        return parallel.replicate(self.weights)

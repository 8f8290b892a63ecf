"""A task with its weights: what `diffnat_jax.load` returns."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from diffnat_jax import parallel
from diffnat_jax.data import images
from diffnat_jax.data.cache import evenly_spaced
from diffnat_jax.errors import require
from diffnat_jax.tasks import generation, tiling
from diffnat_jax.tasks.sampling import Sampling
from diffnat_jax.tasks.task import Task, Weights

# Pixels that a device works on at once, unless a batch size is given.
_CPU_PIXELS, _ACCELERATOR_PIXELS = 2**15, 2**19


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

    def at_size(self, size: tuple[int, int]) -> "Model":
        return Model(dataclasses.replace(self.task, size=size), self.weights, self.defaults)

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
        """`num` images, as uint8 `[num, H, W, 3]`. Several prompts are taken in turn."""
        require(num >= 1, f"The number of images must be at least 1, not {num}.")
        sampling = self.sampling(
            sampler=sampler, steps=steps, seed=seed, batch_size=batch_size,
            prompt=prompt, negative_prompt=negative_prompt, guidance=guidance,
        )  # fmt: skip
        return np.stack(list(self.generate(sampling, np.arange(num))))

    def upscale(self, image: np.ndarray, **sampling: Any) -> np.ndarray:
        """Enlarges uint8 `[H, W, 3]` of any size, tile by tile. Takes `sample`'s keywords."""
        upscaling, tile = self.task.upscaling, self.task.size[0]
        require(upscaling, "This model does not upscale. Train one with a recipe such as demo_sr.")
        require(
            image.dtype == np.uint8 and image.ndim == 3 and image.shape[2] == 3 and image.size,
            f"An image must be uint8 [height, width, 3], not {image.dtype} {image.shape}.",
        )
        assert upscaling
        scale, cell = upscaling.scale, generation.noise_cell(self.task)
        wanted = [scale * side for side in image.shape[:2]]
        size = tuple(max(tile, -(-side // cell) * cell) for side in wanted)
        padding = [(0, (side - least) // scale) for side, least in zip(size, wanted, strict=True)]
        padded = np.pad(image, [*padding, (0, 0)], "symmetric")
        corners = tiling.origins(size, tile, cell)
        windows = np.lib.stride_tricks.sliding_window_view(
            padded, (tile // scale, tile // scale, 3)
        )
        low = windows[corners[:, 0] // scale, corners[:, 1] // scale, 0]
        tiles = self.generate(
            self.sampling(**sampling), np.zeros(len(low)), low=low, origin=corners // cell
        )
        return tiling.blend(tiles, corners, size, tile)[: wanted[0], : wanted[1]]

    def preview(self, pixels: np.ndarray) -> np.ndarray:
        """A sheet that shows how far training on these images has come."""
        if not self.task.upscaling:
            return images.grid(self.sample(self.task.preview_count))
        truth = pixels[evenly_spaced(len(pixels), self.task.preview_count // 2)]
        low = np.asarray(self.task.upscaling.shrink(truth))
        ours = np.stack(list(self.generate(self.defaults, np.arange(len(low)), low=low)))
        return self.task.upscaling.sheet(ours, truth)

    def generate(
        self,
        sampling: Sampling,
        index: np.ndarray,
        strength: float = 1.0,
        trace: bool = False,
        quiet: bool = False,
        **inputs: np.ndarray,
    ) -> Iterator[np.ndarray]:
        """The images with these indices, one by one; see `generation.generate` for the rest.

        `strength` is the time to start from, with a `guide`. `quiet` hides the progress bar.
        """
        require(0 < strength <= 1, f"The strength must be above 0 and at most 1, not {strength}.")
        require(
            "low" in inputs or not self.task.upscaling,
            "This is a super-resolution model, which needs an input: use `diffnat upscale`.",
        )
        size = self._batch_size(sampling.batch_size)
        if "origin" not in inputs:  # tiles keep one size, so that a new photo does not compile
            size = parallel.round_up_to_devices(-(-len(index) // -(-len(index) // size)))
        function = functools.partial(generation.generate, self.task, sampling.sampler, trace)
        program = self._programs.setdefault(
            (sampling.sampler, trace, size), parallel.BatchMap(function, size)
        )
        times = self.task.process.sampling_times(sampling.steps, strength)
        shared = self._on_devices, np.uint32(sampling.seed), times
        rows = {"index": index.astype(np.int32), **inputs}
        rows |= self.task.sampling_rows(sampling, index)

        def batches() -> Iterator[np.ndarray]:
            for batch in program.batches(shared, rows):
                yield from batch

        bar = tqdm(batches(), "Sampling", len(index), False, unit="image", delay=5, disable=quiet)
        return iter(bar)

    @functools.cached_property
    def _on_devices(self) -> Weights:
        return parallel.replicate(self.weights)

    def _batch_size(self, asked: int | None) -> int:
        budget = _ACCELERATOR_PIXELS if parallel.has_accelerator() else _CPU_PIXELS
        height, width = self.task.size
        fitting = parallel.device_count() * max(1, budget // (height * width))
        return parallel.round_up_to_devices(asked or fitting)

"""Pictures of a process going forward, and of models going back."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from diffnat_jax import files
from diffnat_jax.data.images import load_image, square, to_pixels, to_signed
from diffnat_jax.diffusion import PROCESSES
from diffnat_jax.errors import require, require_choice
from diffnat_jax.evaluation import plots
from diffnat_jax.tasks.model import Model

_FORWARD_TIMES = (0.01, 0.05, 0.1, 0.2, 0.3, 0.45, 0.6, 1.0)
_BACKWARD_TIMES = (1.0, 0.85, 0.7, 0.55, 0.4, 0.25, 0.1, 0.0)
_DRAWS, _TRACED = 256, 8


def forward(names: Sequence[str], image: files.PathLike, side: int) -> bytes:
    """For each process, x_t and the noise's standard deviation at each pixel, as measured."""
    require(names, "No process was named.")
    for name in names:
        require_choice("A process", name, PROCESSES)
    pixels = np.asarray(square(Image.fromarray(load_image(image)), side))
    noise = jax.random.normal(jax.random.key(0), (_DRAWS, *pixels.shape))
    clean = jnp.broadcast_to(to_signed(pixels), noise.shape)
    rows: dict[str, list[np.ndarray]] = {}
    for name in names:
        corrupt = jax.jit(PROCESSES[name]().corrupt)
        for time in _FORWARD_TIMES:
            noisy = np.asarray(corrupt(clean, noise, jnp.full((_DRAWS, 1, 1, 1), time)).noisy)
            deviation = np.sqrt(noisy.var(0).mean(-1, keepdims=True)).repeat(3, -1)
            rows.setdefault(name, []).append(to_pixels(noisy[0]))
            rows.setdefault(f"{name}: noise", []).append(deviation / deviation.max())
    return plots.strips(rows, _FORWARD_TIMES)


def backward(models: Mapping[str, Model], **changes: Any) -> bytes:
    """Each model's clean-image estimates on the way, and their SNR against where they end."""
    rows, curves = {}, {}
    for name, model in models.items():
        sampling = model.sampling(**changes)
        traces = np.stack(list(model.generate(sampling, np.arange(_TRACED), trace=True)))
        steps = traces.shape[1]
        times = model.task.process.sampling_times(sampling.steps, 1)[:-1]
        rows[name] = [traces[0, np.abs(times - time).argmin()] for time in _BACKWARD_TIMES]
        final = to_signed(traces[:, -1])
        errors = np.array(
            [np.mean((to_signed(traces[:, i]) - final) ** 2) for i in range(steps - 1)]
        )
        ratio = (final.var((1, 2, 3)).mean() + 1e-10) / (errors + 1e-10)
        curves[name] = np.arange(1, steps) / steps, 10 * np.log10(ratio)
    return plots.strips(rows, _BACKWARD_TIMES, curves)

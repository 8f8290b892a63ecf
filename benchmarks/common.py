"""What the benchmarks share."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from diffnat_jax.configs import base

from diffnat_jax import build, config, parallel
from diffnat_jax.data.batches import Batch


def experiment(recipe: str | None, overrides: Mapping[str, Any]) -> build.Experiment:
    values = config.read_recipe(recipe) if recipe else base.get_config()
    config.override(values, {key: str(value) for key, value in overrides.items()})
    return build.experiment(values)


def random_like(shapes: Any) -> Any:
    """Non-zero, because hardware multiplies zeros faster."""
    random = np.random.default_rng(0)
    return jax.tree.map(lambda x: 0.02 * random.standard_normal(x.shape, np.float32), shapes)


def medians(calls: Sequence[Callable[[], Any]], rounds: int) -> list[float]:
    """Seconds for each call, after a warm-up. They take turns, so that drift affects all alike."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds + 1):
        for call, record in zip(calls, times, strict=True):
            start = time.perf_counter()
            jax.block_until_ready(call())
            record.append(time.perf_counter() - start)
    return [statistics.median(record[1:]) for record in times]


def step_arguments(built: build.Experiment) -> tuple[Any, Any, Any]:
    """For the trainer's step: random weights and a random batch."""
    trainer, task = built.trainer(), built.task
    state = trainer.initial_state(random_like(task.param_shapes()))
    carry, frozen = parallel.replicate(((state, trainer.window.empty()), task.load_frozen()))
    pixels = np.random.default_rng(0).integers(0, 256, (built.batch_size, *task.size, 3), np.uint8)
    index = np.arange(built.batch_size, dtype=np.int32).reshape(-1, trainer.parts).T.ravel()
    inputs = parallel.shard(Batch(pixels, index)), parallel.on_each_device(np.float32(0))
    return carry, frozen, inputs


def training_step(built: build.Experiment) -> Callable[[], Any]:
    trainer, (carry, frozen, inputs) = built.trainer(), step_arguments(built)

    def step() -> Any:
        nonlocal carry
        carry, _ = trainer.step(carry, frozen, inputs)
        return carry

    return step


def print_row(*cells: object) -> None:
    print(
        "|",
        " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells),
        "|",
        flush=True,
    )


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print_row(*["---"] * len(names))

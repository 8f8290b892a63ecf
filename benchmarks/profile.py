"""Where a program's time and memory go, by the operations that JAX was given."""

import argparse
import collections
import functools
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from benchmarks import random_pipeline
from benchmarks.common import experiment, print_header, print_row, random_like, training_step
from diffnat_jax import parallel
from diffnat_jax.arrays import shapes_of
from diffnat_jax.inference.model import Model
from diffnat_jax.objective.weights import Weights

CASES = ["train:cifar10_kc:16", "sample:cifar10_kc:16", "encode:64:16", "decode:64:16"]
CASES += ["features:fid:2", "features:fd_dinov2:5"]
_SHOWN, _SAMPLING_STEPS = 10, 5


class Work(NamedTuple):
    lower: Callable[[], jax.stages.Lowered]
    run: Callable[[], Any]


def _training(recipe: str, batch: int) -> Work:
    built = experiment(recipe, {"train.batch_size": batch})
    return Work(built.trainer().lower, training_step(built))


def _sampling(recipe: str, batch: int) -> Work:
    built = experiment(recipe, {"sample.steps": _SAMPLING_STEPS, "sample.autoguidance": 1})
    weights = Weights(random_like(built.task.param_shapes), built.task.load_frozen())
    model = Model(built.task, weights, built.sampling)
    return Work(
        functools.partial(model.lower, built.sampling, batch),
        functools.partial(model.sample, batch, batch_size=batch),
    )


def _mapped(function: Any, params: Any, x: np.ndarray) -> Work:
    program, params = parallel.BatchMap(function, len(x)), parallel.replicate(params)
    return Work(
        functools.partial(program.lower, *shapes_of((params, x[0]))),
        functools.partial(program, params, x),
    )


def _coding(method: str, side: str, batch: int) -> Work:
    codec = random_pipeline.codec()
    x = random_pipeline.inputs_of(codec, method, batch, int(side))
    return _mapped(getattr(codec, method), random_like(codec.shapes()), x)


def _features(metric: str, batch: int) -> Work:
    from benchmarks import metrics  # which needs PyTorch

    extractor = metrics.NETWORKS[metric]()[0]
    pixels = np.random.default_rng(0).integers(0, 256, (batch, 224, 224, 3), np.uint8)
    return _mapped(extractor.apply, extractor.params, pixels)


_WORKS: dict[str, Callable[[str, int], Work]] = {
    "train": _training,
    "sample": _sampling,
    "features": _features,
    **{method: functools.partial(_coding, method) for method in ("encode", "decode")},
}


def _origins(program: str) -> dict[str, str]:
    """For each instruction, the last two parts of the name of the operation that it came from."""
    origins = {}
    for name, origin in re.findall(r'%([\w.-]+) = .*op_name="([^"]*)"', program):
        scope, operation = ["", *origin.split("/")][-2:]
        direction = "backward" if "transpose(" in origin else "forward" if "jvp(" in origin else ""
        origins[name] = " ".join([direction, re.sub(r"\d|^\w+\.[\w.]+$", "", scope), operation])
    return origins


def profile(work: Work) -> None:
    start = time.perf_counter()
    lowered = work.lower()
    traced = time.perf_counter()
    program = lowered.compile()
    print(f"Tracing and lowering {traced - start:.1f} s; compiling or reading the cache", end=" ")
    print(f"{time.perf_counter() - traced:.1f} s")
    plan: Any = program.memory_analysis()
    print(f"Arguments {plan.argument_size_in_bytes / 1e9:.2f} GB;", end=" ")
    print(f"scratch {plan.temp_size_in_bytes / 1e9:.2f} GB")

    jax.block_until_ready(work.run())
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            jax.block_until_ready(work.run())
        trace = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    origins = _origins(program.as_text() or "")
    times: dict[str, float] = collections.defaultdict(float)
    for event in (e for plane in trace.planes for line in plane.lines for e in line.events):
        name = dict(event.stats).get("hlo_op")
        if name and not name.startswith("while"):  # a loop's body has events of its own
            times[origins.get(name, f"XLA's own {name.partition('.')[0]}")] += (
                event.duration_ns / 1e6
            )
    print_header("Operation", "Milliseconds", "Share")
    for name in sorted(times, key=times.__getitem__, reverse=True)[:_SHOWN]:
        print_row(name.strip(), round(times[name]), f"{times[name] / sum(times.values()):.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    forms = "train:RECIPE, sample:RECIPE, encode:SIDE, decode:SIDE or features:METRIC; then :BATCH"
    parser.add_argument("cases", nargs="*", default=CASES, help=forms)
    cases = parser.parse_args().cases
    parallel.keep_freed_memory()
    print(parallel.start())
    for case in cases:
        verb, subject, batch = case.split(":")
        print(f"\n### {case}\n")
        profile(_WORKS[verb](subject, int(batch)))


if __name__ == "__main__":
    main()

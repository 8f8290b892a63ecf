"""Where the time and the memory of a training step go, by the operations that JAX was given."""

import argparse
import collections
import re
import tempfile
import time
from pathlib import Path
from typing import Any

import jax

from benchmarks.common import experiment, print_header, print_row, step_arguments
from diffnat_jax import parallel

_SHOWN = 12


def _origins(program: str) -> dict[str, str]:
    """For each instruction, the last two parts of the name of the operation that it came from."""
    origins = {}
    for name, origin in re.findall(r'%([\w.-]+) = .*op_name="([^"]*)"', program):
        scope, operation = ["", *origin.split("/")][-2:]
        direction = "backward" if "transpose(" in origin else "forward" if "jvp(" in origin else ""
        origins[name] = " ".join([direction, re.sub(r"\d|^\w+\.[\w.]+$", "", scope), operation])
    return origins


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", nargs="?", default="cifar10_kc:16", metavar="RECIPE:BATCH")
    recipe, batch = parser.parse_args().case.split(":")
    parallel.keep_freed_memory()
    print(parallel.start())
    built = experiment(recipe, {"train.batch_size": batch})
    carry, *rest = step_arguments(built)

    start = time.perf_counter()
    lowered = built.trainer().lower()
    traced = time.perf_counter()
    step = lowered.compile()
    print(f"Tracing and lowering {traced - start:.1f} s; compiling or reading the cache", end=" ")
    print(f"{time.perf_counter() - traced:.1f} s")
    plan: Any = step.memory_analysis()
    print(f"Arguments {plan.argument_size_in_bytes / 1e9:.2f} GB;", end=" ")
    print(f"scratch {plan.temp_size_in_bytes / 1e9:.2f} GB")

    carry, _ = jax.block_until_ready(step(carry, *rest))
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            jax.block_until_ready(step(carry, *rest))
        trace = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    origins = _origins(step.as_text() or "")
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


if __name__ == "__main__":
    main()

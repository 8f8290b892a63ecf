"""Checks on this machine's devices what tests on a CPU cannot show, and prints one table."""

import importlib.util
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax

from benchmarks import against_diffusers, processes
from benchmarks.accelerator import checks
from benchmarks.common import print_header, print_row
from diffnat_jax.errors import first_line

_AT_ONCE_ON_A_GPU = 6  # they mostly compile. A TPU serves one process, and a CPU is busy with one


def _speed(_: Path, platform: str) -> checks.Outcome:
    if not all(map(importlib.util.find_spec, ("torch", "diffusers"))):
        return True, "not run: needs pip install -e '.[parity]'"
    on_a_cpu = platform == "cpu"
    plan = against_diffusers.ON_A_CPU if on_a_cpu else against_diffusers.ON_AN_ACCELERATOR
    case = "cifar10_kc:2" if on_a_cpu else "cifar10_kc:128"
    found = against_diffusers.compare([f"train:{case}", f"sample:{case}"], ["tuned"], plan)
    step, sampling = (against_diffusers.lead(x, ["tuned"]) for x in found.values())
    if not step or not sampling:
        return False, "a contestant failed"
    return True, f"{case}: training {step:.2f}× and sampling {sampling:.2f}× its tuned speed"


def _row(
    name: str, check: Callable[..., checks.Outcome], *arguments: Any
) -> tuple[str, str, str, int]:
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        try:
            passed, measured = check(Path(folder), *arguments)
        except (Exception, SystemExit) as error:  # one failure must not hide the other checks
            traceback.print_exc()
            passed, measured = False, f"{type(error).__name__}: {first_line(error)}"
    result = "skipped" if measured.startswith("not run") else "passed" if passed else "FAILED"
    return name, result, measured, round(time.monotonic() - start)


def _apart(check: Callable[..., checks.Outcome]) -> Callable[..., checks.Outcome]:
    return lambda *arguments: processes.apart(processes.started, check, *arguments)


def main() -> None:
    start = time.monotonic()
    devices, platform, batch_size = processes.apart(processes.devices, 8)
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    jobs: list[tuple[Any, ...]] = [
        ("bfloat16 against float32", _apart(checks.precision)),
        ("kill and resume", checks.kill_and_resume, batch_size),
        ("long attention against the plain one", _apart(checks.long_attention)),
        ("kurtosis against PyWavelets", _apart(checks.kurtosis)),
        *((f"learns: {task}", _apart(checks.learning), task) for task in checks.TASKS),
    ]
    with ThreadPoolExecutor(_AT_ONCE_ON_A_GPU if platform == "gpu" else 1) as pool:
        rows = list(pool.map(lambda job: _row(*job), jobs))
    if platform != "tpu":  # where PyTorch would run on the CPU
        rows.append(_row("speed against diffusers", _speed, platform))

    print(f"\n{devices}, JAX {jax.__version__}, {time.monotonic() - start:.0f} s")
    if platform == "cpu":
        print(
            "There is no accelerator here. These are small sizes, and say nothing of a GPU or TPU."
        )
    print_header("Check", "Result", "Measured", "Seconds")
    for row in rows:
        print_row(*row)
    sys.exit(any(result == "FAILED" for _, result, *_ in rows))


if __name__ == "__main__":
    main()

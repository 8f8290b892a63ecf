"""Every measurement has a process of its own, so that it has the device to itself."""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import jax

from diffnat_jax import parallel


def apart(function: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def started(function: Any, *arguments: Any) -> Any:
    parallel.start()
    return function(*arguments)


def devices(batch_size: int) -> tuple[str, str, int]:
    """Their description, their platform, and the next batch size that divides over them."""
    return parallel.start(), jax.default_backend(), parallel.round_up_to_devices(batch_size)


def run(module: str, *arguments: object) -> dict[str, Any]:
    """The JSON that a module prints. Without a device's own figure, memory is the process's."""
    command = [sys.executable, "-m", f"benchmarks.{module}", *map(str, arguments)]
    with (
        tempfile.TemporaryFile("w+") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors) as child,
    ):
        assert child.stdout
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
        errors.seek(0)
        if status:
            raise SystemExit(f"{' '.join(command)} failed:\n{errors.read()}")
    result = json.loads(output.splitlines()[-1])
    return result | {"memory": result.get("memory") or 1024 * usage.ru_maxrss}


def peer(**job: Any) -> dict[str, Any]:
    return run("peer", json.dumps(job))

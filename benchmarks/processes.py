"""Every measurement has a process of its own, so that it has the device to itself."""

import importlib
import json
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import jax

from benchmarks.common import Found
from benchmarks.contest import Contestant
from diffnat_jax import parallel

PEERS = {
    "default": {"bfloat16": False, "tuned": False, "mode": None},
    "tuned": {"bfloat16": True, "tuned": True, "mode": None},
    "compiled": {"bfloat16": True, "tuned": True, "mode": "reduce-overhead"},
    "autotuned": {"bfloat16": True, "tuned": True, "mode": "max-autotune"},
}


def apart(function: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def started(function: Any, *arguments: Any) -> Any:
    parallel.start()
    return function(*arguments)


def main_of(benchmark: str) -> Found:
    return importlib.import_module(f"benchmarks.{benchmark}").main() or {}


def devices(batch_size: int) -> tuple[str, str, int]:
    """Their description, their platform, and the next batch size that divides over them."""
    return parallel.start(), jax.default_backend(), parallel.round_up_to_devices(batch_size)


def peer(function: str, setup: str, log: Path, repeats: int, **work: Any) -> Contestant:
    """A function of `benchmarks.peer`, which takes the `work`."""
    job: dict[str, Any] = {"function": function, "setup": PEERS[setup], "work": work}
    job |= {"log": str(log), "repeats": repeats}
    command = ["-m", "benchmarks.peer", json.dumps(job)]
    return Contestant(command, lambda: list(map(float, whole_lines(log))))


def whole_lines(path: Path) -> list[str]:
    """Of a file that another process is writing, or has yet to."""
    return path.read_text().split("\n")[:-1] if path.exists() else []

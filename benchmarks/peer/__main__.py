"""Times one piece of work, described by a JSON argument, and prints JSON."""

import importlib
import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

from benchmarks.peer.setup import CUDA, Setup


def _times(call: Callable[[], Any], repeats: int, rounds: int) -> tuple[float, float]:
    """The first round's seconds, and the median seconds of one call after it."""
    seconds = []
    for _ in range(rounds + 1):
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        if CUDA:
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return seconds[0], statistics.median(seconds[1:]) / repeats


def _model(job: dict[str, Any]) -> dict[str, Any]:
    setup = Setup(**job["setup"])
    torch.backends.cudnn.benchmark = setup.tuned
    work = importlib.import_module(f"benchmarks.peer.{job['kind']}").work(setup, **job["work"])
    first, step = _times(work.train, job["window"], job["rounds"])
    memory = torch.cuda.max_memory_allocated() if CUDA else None
    _, sampling = _times(work.sampler(job["sampling_steps"]), 1, job["rounds"])
    warm_up = max(0.0, first - job["window"] * step)
    return {"step": step, "sampling": sampling, "warm_up": warm_up, "memory": memory}


def _kurtosis(job: dict[str, Any]) -> dict[str, Any]:
    from benchmarks.peer.kurtosis import spread

    shape = job["batch"], 3, job["side"], job["side"]
    images = torch.distributions.Laplace(0, 1).sample(shape).to("cuda" if CUDA else "cpu")
    images.requires_grad_()
    return {"step": _times(lambda: spread(images).mean().backward(), 1, job["rounds"])[1]}


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    print(json.dumps(_kurtosis(job) if job["kind"] == "kurtosis" else _model(job)))

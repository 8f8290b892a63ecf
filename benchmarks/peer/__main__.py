"""A contestant that repeats the work that its JSON argument describes, and logs each round."""

import importlib
import json
import sys
import time
from pathlib import Path

import torch

from benchmarks.contest import report_when_asked
from benchmarks.peer.setup import CUDA, HAS_BFLOAT16, Setup

if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    report_when_asked(lambda: torch.cuda.max_memory_allocated() if CUDA else None)
    job["setup"]["bfloat16"] &= HAS_BFLOAT16
    setup = Setup(**job["setup"])
    torch.backends.cudnn.benchmark = setup.tuned
    module, name = job["function"].split(".")
    work = getattr(importlib.import_module(f"benchmarks.peer.{module}"), name)(setup, **job["work"])
    with Path(job["log"]).open("w", buffering=1) as log:
        while True:
            start = time.perf_counter()
            for _ in range(job["repeats"]):
                work()
            if CUDA:
                torch.cuda.synchronize()
            print((time.perf_counter() - start) / job["repeats"], file=log)

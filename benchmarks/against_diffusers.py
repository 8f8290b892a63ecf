"""Training and sampling beside diffusers: the same UNet, batch, optimiser and EMA, on one device.

We are timed through `diffnat train` and `diffnat sample`, with KC on, the data pipeline and the
PNG files. diffusers gets a batch that is already on the device, and writes nothing. Every
measurement has a process of its own, so that it has the device to itself.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from benchmarks.common import experiment, medians, print_header, print_row
from diffnat_jax import parallel

PEERS = {
    "default": [],  # its example script's set-up
    "tuned": ["tuned", "bfloat16"],  # channels-last, fused AdamW and EMA
    "compiled": ["tuned", "bfloat16", "compile"],
}
_ACCELERATOR_CASES = ["cifar10_kc:128", "celeba_kc:64", "flowers_kc:48"]
_CPU_CASES = ["cifar10_kc:16"]


def _machine() -> tuple[str, bool, float]:
    """The devices, whether they are accelerators, and one's FLOP/s in matrix products."""
    side = 8192 if parallel.has_accelerator() else 2048
    matrix = jax.random.normal(jax.random.key(0), (side, side), parallel.compute_dtype())
    product = jax.jit(jnp.matmul)
    [seconds] = medians([lambda: product(matrix, matrix)], 20)
    return parallel.start(), parallel.has_accelerator(), 2 * side**3 / seconds


def _describe(recipe: str) -> tuple[int, float, float]:
    """The image side, the dropout, and one image's FLOPs in direct convolutions."""
    task = experiment(recipe, {"train.dtype": "bfloat16"}).task
    inputs = (
        jax.ShapeDtypeStruct((1, *task.shape), jnp.float32),
        jax.ShapeDtypeStruct((1,), jnp.float32),
    )
    with jax.default_device(jax.devices("cpu")[0]):
        variables = {"params": task.network.param_shapes()}
        costs: Any = jax.jit(task.network.apply).lower(variables, *inputs).cost_analysis()
    return task.size[0], task.network.dropout, costs["flops"]


def _apart(function: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _run(module: str, *arguments: object) -> dict[str, Any]:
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
    return result | {"memory": result["memory"] or 1024 * usage.ru_maxrss}


def _ours(recipe: str, batch: int, folder: Path, sizes: argparse.Namespace) -> dict[str, Any]:
    run, steps = folder / "run", sizes.window * (sizes.rounds + 1)

    def train(until: int, log_every: int) -> tuple[dict[str, Any], list[float], float]:
        """Also each logged line's seconds a step, and the seconds from the start to the last."""
        settings = {
            "data.source": folder / "images",
            "train.batch_size": batch,
            "train.steps": until,
        }
        settings |= {"train.log_every": log_every, "train.preview_every": 0}
        start = time.time()
        flags = (f"--config.{key}={value}" for key, value in settings.items())
        result = _run("ours", "train", f"--config={recipe}", f"--workdir={run}", *flags)
        log = run / "metrics.jsonl"
        rates = [json.loads(line)["images_per_second"] for line in log.read_text().splitlines()]
        return result, [batch / rate for rate in rates], log.stat().st_mtime - start

    result, (first, *later), _ = train(steps, sizes.window)
    step = statistics.median(later)
    restart = train(steps + 1, 1)[2] - step

    out = folder / "samples"
    sampling = ["--sampler=ddim", f"--steps={sizes.sampling_steps}", f"--batch-size={batch}"]
    _run("ours", "sample", run, f"--num={batch * (sizes.rounds + 1)}", f"--out={out}", *sampling)
    finished = [path.stat().st_mtime for path in sorted(out.iterdir())[batch - 1 :: batch]]
    _run("ours", "export", run, f"--out={folder / 'pipeline'}")
    warm_up = sizes.window * (first - step)
    return result | {
        "step": step,
        "sampling": float(np.median(np.diff(finished))),
        "warm_up": warm_up,
        "restart": restart,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="RECIPE:BATCH")
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=list(PEERS))
    parser.add_argument("--rounds", type=int, default=3)
    sizes = parser.parse_args()
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")
    devices, accelerated, matrix_rate = _apart(_machine)
    sizes.window, sizes.sampling_steps = (30, 50) if accelerated else (2, 5)
    print(
        f"{devices}; matrix products at {matrix_rate / 1e12:.3g} TFLOP/s; "
        f"{sizes.sampling_steps} DDIM steps"
    )

    for case in sizes.cases or (_ACCELERATOR_CASES if accelerated else _CPU_CASES):
        recipe, batch = case.rsplit(":", 1)[0], int(case.rsplit(":", 1)[1])
        side, dropout, flops = _apart(_describe, recipe)
        flops *= 3 * batch  # the backward pass is twice the forward one
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["DIFFNAT_CACHE"] = f"{scratch}/cache"  # the first start compiles everything
            (folder := Path(scratch, "images")).mkdir()
            for index, pixels in enumerate(
                np.random.default_rng(0).integers(0, 256, (512, side, side, 3), np.uint8)
            ):
                Image.fromarray(pixels).save(folder / f"{index}.png")
            ours = _ours(recipe, batch, Path(scratch), sizes)

            print_header(
                case,
                "Step (s)",
                "Ours is",
                "Of matrix rate",
                "Sampling (s)",
                "Ours is",
                "Peak (GB)",
                "Warm-up (s)",
            )
            shared = {"batch": batch, "dropout": dropout, "window": sizes.window}
            shared |= {"rounds": sizes.rounds, "sampling-steps": sizes.sampling_steps}
            flags = [f"--{key}={value}" for key, value in shared.items()]
            for name in ("ours", *sizes.peers):
                r = (
                    ours
                    if name == "ours"
                    else _run("peer", f"{scratch}/pipeline", *flags, "--options", *PEERS[name])
                )
                print_row(
                    name if name == "ours" else f"diffusers, {name}",
                    *(
                        r["step"],
                        f"{r['step'] / ours['step']:.2f}×",
                        f"{flops / r['step'] / matrix_rate:.0%}",
                    ),
                    *(
                        r["sampling"],
                        f"{r['sampling'] / ours['sampling']:.2f}×",
                        r["memory"] / 1e9,
                        r["warm_up"],
                    ),
                )
            print(f"\nOur second start reaches its first step in {ours['restart']:.1f} s.")


if __name__ == "__main__":
    main()

"""Training and sampling beside diffusers: the same UNet, batch, optimiser and EMA, on one device.

We are timed through `diffnat train` and `diffnat sample`, with the data pipeline and the PNG
files. diffusers gets a batch that is already on the device, and writes nothing. In an unconditional
case only we compute KC. In a personalisation both sides do, or with :off neither.
"""

import argparse
import dataclasses
import json
import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import processes, random_pipeline
from benchmarks.common import experiment, medians, print_header, print_row
from diffnat_jax import parallel
from diffnat_jax.arrays import shaped
from diffnat_jax.build import recipes
from diffnat_jax.data import images
from diffnat_jax.objective.weights import Weights
from diffnat_jax.training.plan import flops

PEERS = {
    "default": {"bfloat16": False, "tuned": False, "compiled": False},
    "tuned": {"bfloat16": True, "tuned": True, "compiled": False},
    "compiled": {"bfloat16": True, "tuned": True, "compiled": True},
}
_PERSONALISATIONS = ["dreambooth_kc:1:off", "dreambooth_kc:1", "lora_kc:1:off", "lora_kc:1"]
_ACCELERATOR_CASES = ["cifar10_kc:128", "celeba_kc:64", "flowers_kc:48", *_PERSONALISATIONS]
_CPU_CASES = ["cifar10_kc:16", *_PERSONALISATIONS]


@dataclasses.dataclass(frozen=True)
class Plan:
    """How much is timed."""

    window: int  # steps
    rounds: int
    sampling_steps: int


@dataclasses.dataclass(frozen=True)
class Case:
    recipe: str
    batch: int
    settings: dict[str, Any]
    side: int
    flops: float  # of a step
    job: dict[str, Any]  # for the peer


def machine() -> tuple[str, bool, float]:
    """The devices, whether they are accelerators, and one's FLOP/s in matrix products."""
    side = 8192 if parallel.has_accelerator() else 2048
    matrix = jax.random.normal(jax.random.key(0), (side, side), parallel.compute_dtype())
    product = jax.jit(jnp.matmul)
    [seconds] = medians([lambda: product(matrix, matrix)], 20)
    return parallel.start(), parallel.has_accelerator(), 2 * side**3 / seconds


def _flops(function: Any, *shapes: Any) -> float:
    with parallel.plain_kernels():
        return flops(jax.make_jaxpr(function)(*shapes))


def _case(text: str, folder: Path, size: str) -> Case:
    """A backward pass counts as two forward ones, or as one through frozen weights."""
    recipe, batch, *off = text.split(":")
    settings: dict[str, Any] = {"train.batch_size": batch, "train.preview_every": 0}
    settings |= {"data.source": folder / "images", **({"kc.weight": 0} if off else {})}
    if personal := recipes.recipe(recipe).subject.method:
        base = random_pipeline.write(folder / "base", size)
        settings |= {"subject.base": base, "subject.class_word": "dog"}
        settings |= {"subject.class_source": folder / "images"}
        settings["data.resolution"] = 8 * random_pipeline.SIZES[size].unet["sample_size"]
    built = experiment(recipe, settings)
    task: Any = built.task
    batch_size, weights = (
        built.objective.batch_size,
        Weights(task.param_shapes, task.frozen_shapes()),
    )
    noisy, times = shaped(1, *task.shape), shaped(1, 1, 1, 1)
    shapes = weights, task.condition.embedded_shapes(task.shape), noisy, times
    unet = _flops(lambda own, given, x, t: task.denoiser(own, given)(x, t), *shapes)

    work: dict[str, Any] = {"batch": batch_size}
    if personal:
        rank = built.settings["subject.lora_rank"] if personal == "lora" else 0
        decoder = _flops(task.codec.decode, task.codec.shapes(), noisy)
        each = 2 * (2 if rank else 3) * unet + (0 if off else 2 * decoder)
        work |= {"base": str(base), "side": task.size[0], "rank": rank}
        job = {
            "kind": "personalisation",
            "work": work | {"kc_weight": built.settings["kc.weight"]},
        }
    else:
        each = 3 * unet
        work |= {"pipeline": str(folder / "pipeline"), "dropout": task.network.dropout}
        job = {"kind": "unconditional", "work": work}
    return Case(recipe, batch_size, settings, task.size[0], each * batch_size, job)


def _ours(case: Case, folder: Path, plan: Plan) -> dict[str, Any]:
    run, steps = folder / "run", plan.window * (plan.rounds + 1)

    def train(until: int, log_every: int) -> tuple[dict[str, Any], list[dict[str, Any]], float]:
        """Also the logged lines, and the seconds from the start to the last."""
        settings = case.settings | {"train.steps": until, "train.log_every": log_every}
        flags = (f"--config.{key}={value}" for key, value in settings.items())
        start, log = time.time(), run / "metrics.jsonl"
        result = processes.run(
            "ours", "train", f"--config={case.recipe}", f"--workdir={run}", *flags
        )
        lines = [json.loads(line) for line in log.read_text().splitlines()]
        return result, lines, log.stat().st_mtime - start

    result, (first, *later), _ = train(steps, plan.window)
    step = case.batch / statistics.median(line["images_per_second"] for line in later)
    again, _, restart = train(steps + 1, 1)

    out, count = folder / "samples", case.batch * (plan.rounds + 1)
    sampling = ["--sampler=ddim", f"--steps={plan.sampling_steps}", f"--batch-size={case.batch}"]
    processes.run("ours", "sample", run, f"--num={count}", f"--out={out}", *sampling)
    finished = [
        path.stat().st_mtime for path in sorted(out.iterdir())[case.batch - 1 :: case.batch]
    ]
    if case.job["kind"] == "unconditional":
        processes.run("ours", "export", run, f"--out={folder / 'pipeline'}")
    return result | {
        "step": step,
        "sampling": float(np.median(np.diff(finished))),
        "warm_up": plan.window * (case.batch / first["images_per_second"] - step),
        "waiting": statistics.median(line["waiting_for_data"] for line in later),
        "restart": restart - step,
        "restart_memory": again["memory"],
    }


def compare(
    text: str, size: str, plan: Plan, peers: list[str], matrix_rate: float
) -> dict[str, Any]:
    """Prints a table, and returns its measurements by row."""
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["DIFFNAT_CACHE"] = f"{scratch}/cache"  # the first start compiles everything
        case = processes.apart(_case, text, folder := Path(scratch), size)
        shape = (512 if case.job["kind"] == "unconditional" else 5, case.side, case.side, 3)
        for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, shape, np.uint8)):
            images.save_png(folder / "images" / f"{index}.png", pixels)
        ours = _ours(case, folder, plan)

        def show(name: str, result: dict[str, Any]) -> None:
            ratios = {key: f"{result[key] / ours[key]:.2f}×" for key in ("step", "sampling")}
            print_row(
                *(name, result["step"], ratios["step"]),
                f"{case.flops / result['step'] / matrix_rate:.0%}",
                *(result["sampling"], ratios["sampling"], result["memory"] / 1e9),
                round(result["warm_up"]),
            )

        print_header(
            *(f"{text} at {case.side}²", "Step (s)", "Ours is", "Of matrix rate"),
            *("Sampling (s)", "Ours is", "Peak (GB)", "Warm-up (s)"),
        )
        show("ours", ours)
        found = {"ours": ours}
        for name in peers:
            found[name] = processes.peer(**case.job, **vars(plan), setup=PEERS[name])
            show(f"diffusers, {name}", found[name])
        print(
            f"\nWe wait for data {ours['waiting']:.2%} of the time. Our second start reaches its "
            f"first step in {ours['restart']:.1f} s, and peaks at "
            f"{ours['restart_memory'] / 1e9:.1f} GB.",
            flush=True,
        )
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="RECIPE:BATCH[:off]")
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=list(PEERS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--base", choices=["small", "v1"], help="default: v1 on an accelerator")
    arguments = parser.parse_args()
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")
    devices, accelerated, matrix_rate = processes.apart(machine)
    plan = Plan(30, arguments.rounds, 50) if accelerated else Plan(2, arguments.rounds, 5)
    print(
        f"{devices}; matrix products at {matrix_rate / 1e12:.3g} TFLOP/s; "
        f"{plan.sampling_steps} DDIM steps"
    )
    size = arguments.base or ("v1" if accelerated else "small")
    for text in arguments.cases or (_ACCELERATOR_CASES if accelerated else _CPU_CASES):
        compare(text, size, plan, arguments.peers, matrix_rate)


if __name__ == "__main__":
    main()

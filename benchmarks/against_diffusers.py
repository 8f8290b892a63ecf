"""Training and sampling beside diffusers: the same UNet, batch, optimiser and EMA, on one device.

We are timed through `diffnat train` and `diffnat sample`, with the data pipeline and the PNG
files. diffusers gets a batch that is already on the device, and writes nothing. In an unconditional
case only we compute KC. In a personalisation both sides do, or with :off neither.
"""

import argparse
import itertools
import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from benchmarks import contest, processes, random_pipeline
from benchmarks.common import Found, experiment, print_header, print_row, random_like
from benchmarks.contest import Contestant, Timing
from diffnat_jax import files
from diffnat_jax.build import recipes
from diffnat_jax.data import images
from diffnat_jax.diffusers_io import export
from diffnat_jax.inference.model import Model
from diffnat_jax.objective.weights import Weights

_PERSONALISATIONS = ["dreambooth_kc:1:off", "dreambooth_kc:1", "lora_kc:1:off", "lora_kc:1"]
_OURS = "-m", "benchmarks.ours"
_UNCONDITIONAL = ["cifar10_kc:128", "celeba_kc:64", "flowers_kc:48"]
ACCELERATOR_CASES = [
    *(f"train:{case}" for case in (*_UNCONDITIONAL, *_PERSONALISATIONS)),
    *(f"sample:{case}" for case in (*_UNCONDITIONAL, "dreambooth_kc:4")),
]
CPU_CASES = ["train:cifar10_kc:16", "sample:cifar10_kc:16"]


class Plan(NamedTuple):
    """How much is timed."""

    window: int  # training steps in a round
    sampling_steps: int
    rounds: int
    base: str  # the size of the random Stable Diffusion
    at_once: int


ON_AN_ACCELERATOR, ON_A_CPU = Plan(20, 50, 3, "v1", 4), Plan(2, 5, 3, "small", 1)


class Case(NamedTuple):
    trains: bool
    recipe: str
    settings: dict[str, Any]
    pipeline: Path
    peer: str  # its function
    work: dict[str, Any]  # and that function's arguments


def _prepared(text: str, shared: Path, plan: Plan) -> Case:
    """Writes the images and the pipeline with random weights, unless an earlier case has."""
    verb, recipe, batch, *off = text.split(":")
    method, photos = recipes.recipe(recipe).subject.method, shared / f"{recipe}-images"
    pipeline = shared / ("stable-diffusion" if method else recipe)
    settings: dict[str, Any] = {"data.source": photos, "train.batch_size": batch}
    settings |= {"kc.weight": 0} if off else {}
    if method:
        if not pipeline.exists():
            random_pipeline.write(pipeline, plan.base)
        settings |= {"subject.base": pipeline, "subject.class_word": "dog"}
        settings["subject.class_source"] = photos
        settings["data.resolution"] = 8 * random_pipeline.SIZES[plan.base].unet["sample_size"]
    built = experiment(recipe, settings)
    task: Any = built.task
    if not pipeline.exists():
        weights = Weights(random_like(task.param_shapes), task.load_frozen())
        files.write_folder(pipeline, export.contents(Model(task, weights, built.sampling)), False)
    if not photos.exists():
        shape = (5 if method else 256, *task.image_shape)
        pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        images.save_all([photos / f"{index}.png" for index in range(len(pixels))], pixels)

    module, work = "personalisation" if method else "unconditional", {"batch": int(batch)}
    if verb == "sample":
        own = {"pipeline": str(pipeline), "steps": plan.sampling_steps}
        return Case(False, recipe, settings, pipeline, f"{module}.sampling", work | own)
    own = {"pipeline": str(pipeline), "dropout": task.network.dropout}
    if method:
        rank = built.settings["subject.lora_rank"] if method == "lora" else 0
        own = {"base": str(pipeline), "side": task.size[0], "rank": rank}
        own["kc_weight"] = built.settings["kc.weight"]
    return Case(True, recipe, settings, pipeline, f"{module}.training", work | own)


def _all_prepared(texts: Sequence[str], shared: Path, plan: Plan) -> list[Case]:
    return [_prepared(text, shared, plan) for text in texts]


def _our_training(case: Case, run: Path, plan: Plan) -> Contestant:
    endless = dict.fromkeys(("train.steps", "train.checkpoint_every"), 10**6)
    settings = case.settings | endless | {"train.log_every": plan.window, "train.preview_every": 0}
    flags = [f"--config.{key}={value}" for key, value in settings.items()]

    def rounds() -> list[float]:
        lines = map(json.loads, processes.whole_lines(run / "metrics.jsonl"))
        return [case.work["batch"] / line["images_per_second"] for line in lines]

    return Contestant(
        [*_OURS, "train", f"--config={case.recipe}", f"--workdir={run}", *flags], rounds
    )


def _our_sampling(case: Case, out: Path, plan: Plan) -> Contestant:
    batch = case.work["batch"]
    flags = ["--sampler=ddim", f"--steps={plan.sampling_steps}", f"--batch-size={batch}"]
    flags += ["--prompt=a dog"] if "subject.base" in case.settings else []

    def rounds() -> list[float]:
        lasts = (out / f"{index:06d}.png" for index in itertools.count(batch - 1, batch))
        ends = [path.stat().st_mtime for path in itertools.takewhile(Path.exists, lasts)]
        return list(np.diff(ends, prepend=0))

    command = [*_OURS, "sample", case.pipeline, f"--num={200 * batch}", f"--out={out}", *flags]
    return Contestant(command, rounds)


def compare(texts: Sequence[str], peers: Sequence[str], plan: Plan) -> dict[str, dict[str, Timing]]:
    """By case, and then by "ours" or the peer's name. It prints each timing as it comes."""
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    found: dict[str, dict[str, Timing]] = {text: {} for text in texts}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["DIFFNAT_CACHE"] = f"{scratch}/cache"  # so that warming up includes compiling
        cases, contestants = processes.apart(_all_prepared, texts, Path(scratch), plan), {}
        for text, case in zip(texts, cases, strict=True):
            own, ours = (
                Path(scratch, text.replace(":", "-")),
                _our_training if case.trains else _our_sampling,
            )
            contestants[text, "ours"] = ours(case, own, plan)
            for name in peers:
                log, repeats = own.with_suffix(f".{name}"), plan.window if case.trains else 1
                contestants[text, name] = processes.peer(case.peer, name, log, repeats, **case.work)

        print_header("Case", "Who", "Milliseconds", "Spread", "Peak (GB)", "Warm-up (s)")
        for (text, who), timing in contest.timings(contestants, plan.rounds, plan.at_once):
            if isinstance(timing, ChildProcessError):
                print(f"{text}, {who}: {timing}", flush=True)
                continue
            found[text][who] = timing
            figures = f"{1e3 * timing.seconds:.1f}", f"{timing.spread:.0%}", timing.memory / 1e9
            print_row(text, who, *figures, round(timing.warm_up))
    return found


def lead(timings: dict[str, Timing], peers: Sequence[str]) -> float | None:
    """How many times as fast as the fastest peer we are. That may be the one which failed."""
    if not peers or timings.keys() != {"ours", *peers}:
        return None
    return min(timings[who].seconds for who in peers) / timings["ours"].seconds


def _with_verbs(texts: Sequence[str]) -> list[str]:
    """A case that names neither training nor sampling is both."""
    verbs = "train:", "sample:"
    each = ([text] if text.startswith(verbs) else [verb + text for verb in verbs] for text in texts)
    return list(itertools.chain.from_iterable(each))


def main() -> Found:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="[train:|sample:]RECIPE:BATCH[:off]")
    parser.add_argument(
        "--peers", nargs="*", choices=processes.PEERS, help="default: all; on a CPU not autotuned"
    )
    parser.add_argument("--rounds", type=int, help="default: 3")
    parser.add_argument("--base", choices=["small", "v1"], help="default: v1 on an accelerator")
    parser.add_argument("--at-once", type=int, help="that compile (default: 4, or 1 on a CPU)")
    arguments = parser.parse_args()
    devices, platform, _ = processes.apart(processes.devices, 1)
    plan, cases = (
        (ON_A_CPU, CPU_CASES) if platform == "cpu" else (ON_AN_ACCELERATOR, ACCELERATOR_CASES)
    )
    if arguments.peers is None:
        arguments.peers = [x for x in processes.PEERS if x != "autotuned" or platform != "cpu"]
    plan = plan._replace(**{k: x for k, x in vars(arguments).items() if x and k in plan._fields})
    print(
        f"{devices}, JAX {jax.__version__}; a step, or a batch in {plan.sampling_steps} DDIM steps"
    )
    found = compare(_with_verbs(arguments.cases) or cases, arguments.peers, plan)
    leads = {
        text: f"{x:.2f}×"
        for text, timings in found.items()
        if (x := lead(timings, arguments.peers))
    }
    print_header("Case", "Ours to diffusers' best")
    for row in leads.items():
        print_row(*row)
    if failed := [text for text, timings in found.items() if len(timings) <= len(arguments.peers)]:
        raise SystemExit(f"A contestant failed in {', '.join(failed)}.")
    figures = {
        "CPU" if platform == "cpu" else "accelerator": ", ".join(map(" ".join, leads.items()))
    }
    if CPU_CASES[0] in leads and platform == "cpu":
        peaks = {who: timing.memory / 1e9 for who, timing in found[CPU_CASES[0]].items()}
        figures["CPU memory"] = f"{peaks.pop('ours'):.1f} GB against {min(peaks.values()):.1f}"
    return figures


if __name__ == "__main__":
    main()

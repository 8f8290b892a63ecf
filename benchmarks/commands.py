"""Each command from its start to its exit, and each Python call, on a small and a large input.

The models are the demos', barely trained, so that what surrounds the network shows.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import diffnat_jax
from benchmarks import processes
from benchmarks.common import Found, print_header, print_row
from diffnat_jax.data.sources import open_source

_BRIEFLY = ["--config.train.preview_every=0", "--config.train.log_every=1"]
_STEPS = 10  # of sampling


def _seconds(call: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start


def _diffnat(*words: object) -> None:
    command = [sys.executable, "-m", "diffnat_jax", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise ChildProcessError(done.stderr)


def _photos(folder: Path, count: int, width: int) -> Path:
    """JPEGs of 4:3, all different."""
    folder.mkdir()
    for index, entry in zip(range(count), open_source("skimage:photos").entries(), strict=False):
        crop: Any = entry.read()
        crop.resize((width, width * 3 // 4), Image.Resampling.BICUBIC).save(folder / f"{index}.jpg")
    return folder


def second_start(run: Path) -> float:
    """From the command to its first step, with the images and the program in the cache."""
    flags = ["train", "--config=cifar10_kc", "--config.data.source=skimage:photos", *_BRIEFLY]
    flags += ["--config.train.batch_size=16", f"--workdir={run}"]
    # A last step's line waits for val_loss, so those of steps 2 and 4 are the ones to go by.
    _diffnat(*flags, "--config.train.steps=3")
    log, start = run / "metrics.jsonl", time.perf_counter()
    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(_diffnat, *flags, "--config.train.steps=5")
        while len(processes.whole_lines(log)) < 4 and not training.done():
            time.sleep(0.02)
        seconds = time.perf_counter() - start
        training.result()
    return seconds - 16 / json.loads(processes.whole_lines(log)[1])["images_per_second"]


def _rows(works: dict[str, tuple[Callable[[int, int], Any], int, int]]) -> None:
    """A work takes its size, and a number that keeps it from finding an earlier result."""
    for name, (work, small, large) in works.items():
        times = [_seconds(work, size, turn) for turn, size in enumerate((small, small, large))]
        print_row(name.format(f"{small}; {large}"), *(f"{seconds:.1f}" for seconds in times))


def _from_python(root: Path) -> None:
    model, upscaler = (diffnat_jax.load(root / name) for name in ("demo", "demo_sr"))

    def noise(turn: int, *shape: int) -> np.ndarray:
        return np.random.default_rng(turn).integers(0, 256, (*shape, 3), np.uint8)

    def score(size: int, turn: int) -> None:
        samples, reference = noise(turn, 2, size, 32, 32)
        diffnat_jax.score(samples, reference, ["fd_dinov2", "kurtosis_spread"])

    def upscale(size: int, turn: int) -> None:
        upscaler.upscale(noise(turn, size * 3 // 4, size))

    _rows(
        {
            "`model.sample` of {} images": (lambda n, turn: model.sample(n, turn, _STEPS), 10, 500),
            "`score` of {} against as many": (score, 20, 100),
            "`model.upscale` of a width of {}": (upscale, 60, 500),
        }
    )


def _from_the_shell(root: Path) -> None:
    def command(*words: object) -> Callable[[int, int], None]:
        def run(size: int, turn: int) -> None:
            _diffnat(*(str(word).format(root=root, n=size, turn=turn) for word in words))

        return run

    for turn, count in enumerate((10, 10, 500)):
        _photos(root / f"photos-{count}-{turn}", count, 2000 + turn)
    for width in (60, 500):
        _photos(root / f"width-{width}", 1, width)
    for count in (5, 100):
        _photos(root / f"guides-{count}", count, 64)

    train = "train", "--config=demo", "--config.train.steps=1", *_BRIEFLY
    sampling, out = (f"--steps={_STEPS}", "--seed={turn}"), "--out={root}/out-{n}-{turn}"
    scoring = "--num={n}", "--metrics=fd_dinov2,kurtosis_spread", "--reference={root}/guides-100"
    demo, upscaler = "{root}/demo", "{root}/demo_sr"
    source, workdir = "--config.data.source={root}/photos-{n}-{turn}", "--workdir={root}/{turn}"
    sweep = ["sweep", *train[1:], "--config.data.source={root}/guides-100", "--seeds=1"]
    sweep += ["--vary=kc.weight=0,2e-4", "--workdir={root}/sweep-{turn}"]
    compare = "compare", "{root}/0", "{root}/1", f"{out}.html"
    _rows(
        {
            "`train` for one step, on {} new photos of 3 MP": (
                command(*train, source, workdir), 10, 500
            ),
            "`sample` of {} images": (
                command("sample", demo, "--num={n}", f"{out}-a", *sampling), 10, 500
            ),
            "`eval` of {} samples": (
                command("eval", f"--workdir={demo}", *scoring, *sampling), 20, 100
            ),
            "`compare` of two runs, {} samples each": (
                command(*compare, *scoring, *sampling), 20, 100
            ),
            "`sweep` of two runs of one step, {} samples each": (
                command(*sweep, *scoring, sampling[0]), 20, 100
            ),
            "`sdedit` of {} guides": (
                command("sdedit", demo, "{root}/guides-{n}", f"{out}-b", *sampling), 5, 100
            ),
            "`upscale` of a width of {}": (
                command("upscale", upscaler, "{root}/width-{n}", f"{out}-c"), 60, 500
            ),
        }
    )  # fmt: skip


def main() -> Found:
    with tempfile.TemporaryDirectory() as scratch:
        root, os.environ["DIFFNAT_CACHE"] = Path(scratch), f"{scratch}/cache"
        for name in ("demo", "demo_sr"):
            flags = f"--config={name}", "--config.data.source=skimage:photos", *_BRIEFLY
            _diffnat("train", *flags, "--config.train.steps=2", f"--workdir={root / name}")
        print_header("Work", "Small, first time (s)", "Small, again (s)", "Large (s)")
        _from_the_shell(root)
        processes.apart(_from_python, root)
        seconds = second_start(root / "cifar10_kc")
    print(f"\nA second start of cifar10_kc reaches its first step in {seconds:.1f} s.")
    return {"second start": f"{seconds:.1f} s"}


if __name__ == "__main__":
    main()

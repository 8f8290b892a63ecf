"""Stable Diffusion's autoencoder, with random weights, beside diffusers' in both precisions."""

import argparse
import functools
import tempfile
from pathlib import Path

import diffusers
import numpy as np
import torch

from benchmarks import random_pipeline
from benchmarks.common import Found, medians, print_header, print_row, random_like
from benchmarks.peer.setup import Setup
from diffnat_jax import parallel
from diffnat_jax.diffusers_io import pipelines

SIZES = ["16x64", "1x256"]


@torch.inference_mode()
def _by_diffusers(network: torch.nn.Module, setup: Setup, method: str, x: np.ndarray) -> object:
    inputs = setup.placed(torch.from_numpy(x).permute(0, 3, 1, 2)).to(setup.dtype)
    [output] = getattr(network, method)(inputs, return_dict=False)
    return (output.mode() if method == "encode" else output).cpu()


def compare(sizes: list[str], rounds: int) -> list[float]:
    """For each size and method, how many times as fast as diffusers' best we are."""
    with tempfile.TemporaryDirectory() as folder:
        codec = pipelines.read_task(str(random_pipeline.write_configs(Path(folder), "v1"))).codec
    params, ratios = parallel.replicate(random_like(codec.shapes())), []
    config = random_pipeline.SIZES["v1"].vae
    peers = [
        (setup.placed(diffusers.AutoencoderKL(**config)).to(setup.dtype), setup)
        for setup in (Setup(bfloat16, tuned=True, compiled=False) for bfloat16 in (False, True))
    ]
    print_header("Work", "Images", "Ours (s)", "float32 (s)", "bfloat16 (s)", "Ours to the faster")
    for size in sizes:
        batch, side = map(int, size.split("x"))
        shapes = {
            "encode": (side, side, 3),
            "decode": (*[side // codec.factor] * 2, codec.channels),
        }
        for method, shape in shapes.items():
            x = np.random.default_rng(0).standard_normal((batch, *shape), np.float32)
            calls = [functools.partial(parallel.BatchMap(getattr(codec, method), batch), params, x)]
            calls += [functools.partial(_by_diffusers, *peer, method, x) for peer in peers]
            ours, *theirs = medians(calls, rounds)
            ratios.append(ratio := min(theirs) / ours)
            print_row(method, f"{batch} × {side}²", ours, *theirs, f"{ratio:.2f}×")
    return ratios


def main() -> Found:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=SIZES, help="BATCHxSIDE")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    parallel.keep_freed_memory()
    print(parallel.start())
    diffusers.logging.set_verbosity_error()
    ratios = compare(arguments.sizes, arguments.rounds)
    return {"autoencoder": f"{min(ratios):.2f}× to {max(ratios):.2f}×"}


if __name__ == "__main__":
    main()

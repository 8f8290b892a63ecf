"""Stable Diffusion's autoencoder, with random weights, beside diffusers' in each precision."""

import argparse
import functools

import diffusers
import numpy as np
import torch

from benchmarks import random_pipeline
from benchmarks.common import Found, medians, print_header, print_row, random_like
from benchmarks.peer.setup import HAS_BFLOAT16, Setup
from diffnat_jax import parallel

SIZES = ["16x64", "1x256"]


@torch.inference_mode()
def _by_diffusers(network: torch.nn.Module, setup: Setup, method: str, x: np.ndarray) -> object:
    inputs = setup.placed(torch.from_numpy(x).permute(0, 3, 1, 2)).to(setup.dtype)
    [output] = getattr(network, method)(inputs, return_dict=False)
    return (output.mode() if method == "encode" else output).cpu()


def compare(sizes: list[str], rounds: int) -> list[float]:
    """For each size and method, how many times as fast as diffusers' best we are."""
    codec = random_pipeline.codec()
    params, ratios = parallel.replicate(random_like(codec.shapes())), []
    config = random_pipeline.SIZES["v1"].vae
    kinds = {"float32": False} | ({"bfloat16": True} if HAS_BFLOAT16 else {})
    peers = [
        (setup.placed(diffusers.AutoencoderKL(**config)).to(setup.dtype), setup)
        for setup in (Setup(bfloat16, tuned=True, mode=None) for bfloat16 in kinds.values())
    ]
    print_header("Work", "Images", "Ours (s)", *(f"{x} (s)" for x in kinds), "Ours to the best")
    for size in sizes:
        batch, side = map(int, size.split("x"))
        for method in ("encode", "decode"):
            x = random_pipeline.inputs_of(codec, method, batch, side)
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

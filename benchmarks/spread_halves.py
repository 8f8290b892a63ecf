"""Do the samples with a narrower kurtosis spread look more real? KC's premise is that they do.

Real photos are split in the same way, since any choice of a half moves it from the whole.
"""

import argparse

import numpy as np

import diffnat_jax
from benchmarks.common import print_header, print_row
from diffnat_jax.data.cache import load_dataset
from diffnat_jax.data.sources import open_source

_METRICS = ["fd_dinov2", "fd_resnet50"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("photos", metavar="HELD_OUT", help="half of them are the reference")
    parser.add_argument("--num", type=int, default=512)
    arguments = parser.parse_args()
    model = diffnat_jax.load(arguments.model)
    photos = load_dataset(open_source(arguments.photos), model.task.image_shape).fields.pixels
    reference, others = np.array(photos[::2]), np.array(photos[1::2][: arguments.num])
    print_header("Images", "Half", "Spread", *_METRICS)
    for name, images in {"samples": model.sample(arguments.num), "photos": others}.items():
        spreads = np.asarray(diffnat_jax.kurtosis_spread(images))
        halves = np.array_split(spreads.argsort(), 2)
        for half, rows in zip(("narrower", "wider"), halves, strict=True):
            scores = diffnat_jax.score(images[rows], reference, _METRICS).values()
            print_row(name, half, float(spreads[rows].mean()), *(f"{x:.1f}" for x in scores))


if __name__ == "__main__":
    main()

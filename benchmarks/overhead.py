"""What the KC loss, edge-preserving noise and Muon add to a training step.

"Whole" is the difference of two whole steps, which a busy machine blurs by a percent or two.
"Alone" times the same two steps around a one-parameter network, which leaves only the addition.
"""

import argparse
import dataclasses
from typing import Any

import flax.linen as nn
from jax import Array

from benchmarks.common import Found, experiment, medians, print_header, print_row, training_step
from diffnat_jax import parallel
from diffnat_jax.networks.network import Network
from diffnat_jax.training.experiment import Experiment

KC = {"kc.weight": 2e-4}
# Name: (recipe, the addition, the overrides that fit two CPU cores)
CASES: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
    "kc": ("cifar10_kc", KC, {"train.batch_size": 16}),
    "edge": ("cifar10_kc", {"process.name": "edge"}, {"train.batch_size": 16}),
    "muon": ("cifar10_kc", {"optimizer.name": "muon"}, {"train.batch_size": 16}),
    "sr_kc": ("ffhq_sr_kc", KC, {"train.batch_size": 1}),
    "latent_sr_kc": ("ffhq_latent_sr_kc", KC, {"data.resolution": 64}),
}


class Gain(Network):
    @nn.compact
    def __call__(self, x: Array, *_: Any, **__: Any) -> Array:
        return x * self.param("gain", nn.initializers.ones, (1,))


def without_network(built: Experiment) -> Experiment:
    task = dataclasses.replace(built.task, network=Gain())
    return dataclasses.replace(built, objective=dataclasses.replace(built.objective, task=task))


def main() -> Found:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    parallel.keep_freed_memory()
    print(parallel.start())
    print_header("Case", "Recipe", "Batch", "Step without (s)", "Whole", "Alone")
    found = {}
    for name in arguments.cases:
        recipe, addition, small = CASES[name]
        plain = {"kc.weight": 0} | ({} if parallel.has_accelerator() else small)
        pair = [experiment(recipe, settings) for settings in (plain, plain | addition)]
        base, added = medians([training_step(built) for built in pair], arguments.rounds)
        alone = "–"
        # An autoencoder would blur this difference too, and Muon's cost is in the network.
        if pair[0].task.codec.factor == 1 and name != "muon":
            less, more = medians([training_step(without_network(built)) for built in pair], 20)
            alone = f"{(more - less) / base:+.2%}"
        batch = f"{pair[0].objective.batch_size} × {pair[0].task.size[0]}²"
        found[name] = f"{added / base - 1:+.1%}"
        print_row(name, recipe, batch, base, found[name], alone)
    return found


if __name__ == "__main__":
    main()

"""All the arrays that a model needs."""

from typing import NamedTuple

from diffnat_jax.arrays import AnyArray, Params


class Frozen(NamedTuple):
    """Never trained, and passed as arguments so as not to be compiled in."""

    base: Params  # the part of a pretrained network that training leaves alone
    codec: Params
    condition: Params
    memory: AnyArray | None = None  # what the process keeps of the training images, to start from


class Weights(NamedTuple):
    params: Params  # those that are trained: the network's, and beside them the condition's
    frozen: Frozen

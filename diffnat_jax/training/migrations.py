"""From what earlier releases wrote to what this one reads. docs/development.md has the rules."""

from typing import Any

import jax
import numpy as np

FORMAT_VERSION = 2


def optimizer_of_format_1(stored: dict[str, Any], template: dict[str, Any]) -> dict[str, Any]:
    """Muon's momentum was in stacks of matrices, named by their sides. Now it is by kernel."""
    if "inner_states" not in stored["1"]:
        return stored
    old, new = (x["1"]["inner_states"]["muon"]["inner_state"]["0"] for x in (stored, template))
    stacks = {sides: iter(stack) for sides, stack in old["mu"].items()}

    def unstacked(kernel: jax.ShapeDtypeStruct) -> np.ndarray:
        *_, columns = kernel.shape
        return next(stacks[f"{kernel.size // columns}x{columns}"]).reshape(kernel.shape)

    old["mu"] = jax.tree.map(unstacked, new["mu"])
    del old["ns_coeffs"]
    return stored

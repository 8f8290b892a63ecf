"""The loss terms on the training images, from the sections `kc`, `lpips` and `terms`."""

from ml_collections import FrozenConfigDict

from diffnat_jax import extensions
from diffnat_jax.errors import require, require_choice
from diffnat_jax.objective.task import Task
from diffnat_jax.objective.terms import (
    Denoising,
    ImageTerm,
    KurtosisConcentration,
    Perceptual,
    Term,
)
from diffnat_jax.pretrained import lpips


def terms(config: FrozenConfigDict, task: Task) -> dict[str, Term]:
    """By their names in the log."""
    every: dict[str, Term] = {
        "denoising": Denoising(),
        "kc": KurtosisConcentration(**config.kc),
        "lpips": Perceptual(**config.lpips),
        **{name: extensions.TERMS[name](**own) for name, own in config.get("terms", {}).items()},
    }
    used = {name: term for name, term in every.items() if term.weight}
    if "lpips" in used:
        require_choice("lpips.network", config.lpips.network, lpips.STAGES)
        least = lpips.LEAST_SIDE[config.lpips.network]
        require(min(task.size) >= least, f"The LPIPS loss needs images of {least}² or more.")
    for name, term in used.items():
        section = name if name in config else f"terms.{name}"
        require(
            task.process.estimates_clean_image or not isinstance(term, ImageTerm),
            f"The {name} loss reads the network's estimate of the clean image, and "
            f"{config.process.name} has none: it predicts only the next blur level. Set "
            f"--config.{section}.weight=0.",
        )
    return used

"""Image diffusion in JAX, with the DiffNat kurtosis loss and edge-preserving noise."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from diffnat_jax.build.recipes import recipe as recipe
    from diffnat_jax.build.runs import load as load
    from diffnat_jax.data.images import load_image as load_image
    from diffnat_jax.diffusion.gaussian import Gaussian as Gaussian
    from diffnat_jax.diffusion.process import Process as Process
    from diffnat_jax.errors import UserError as UserError
    from diffnat_jax.extensions import process as process
    from diffnat_jax.extensions import register as register
    from diffnat_jax.interface import score as score
    from diffnat_jax.interface import train as train
    from diffnat_jax.naturalness.kurtosis import kurtosis_spread as kurtosis_spread
    from diffnat_jax.naturalness.kurtosis import subband_kurtosis as subband_kurtosis
    from diffnat_jax.naturalness.loss import kc_loss as kc_loss
    from diffnat_jax.networks.network import Conditioning as Conditioning
    from diffnat_jax.networks.network import Network as Network
    from diffnat_jax.objective.terms import ImageTerm as ImageTerm
    from diffnat_jax.objective.terms import Term as Term

__version__ = "0.2.0"

# Imported on first use, so that `diffnat --help` and `kc_loss` do not load the whole trainer.
_MODULES = {
    "Conditioning": "networks.network",
    "Gaussian": "diffusion.gaussian",
    "ImageTerm": "objective.terms",
    "Network": "networks.network",
    "Process": "diffusion.process",
    "Term": "objective.terms",
    "UserError": "errors",
    "kc_loss": "naturalness.loss",
    "kurtosis_spread": "naturalness.kurtosis",
    "load": "build.runs",
    "load_image": "data.images",
    "process": "extensions",
    "recipe": "build.recipes",
    "register": "extensions",
    "score": "interface",
    "subband_kurtosis": "naturalness.kurtosis",
    "train": "interface",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

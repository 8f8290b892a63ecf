"""Image diffusion in JAX, with the DiffNat kurtosis loss and edge-preserving noise."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from diffnat_jax.data.images import load_image as load_image
    from diffnat_jax.errors import UserError as UserError
    from diffnat_jax.naturalness.kurtosis import kurtosis_spread as kurtosis_spread
    from diffnat_jax.naturalness.kurtosis import subband_kurtosis as subband_kurtosis
    from diffnat_jax.naturalness.loss import kc_loss as kc_loss
    from diffnat_jax.runs import load as load

# Imported on first use, so that `diffnat --help` and `kc_loss` do not load the whole trainer.
_MODULES = {
    "UserError": "errors",
    "kc_loss": "naturalness.loss",
    "kurtosis_spread": "naturalness.kurtosis",
    "load": "runs",
    "load_image": "data.images",
    "subband_kurtosis": "naturalness.kurtosis",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)

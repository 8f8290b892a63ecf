"""The isotropic process to and from a diffusers scheduler's config."""

from collections.abc import Mapping
from typing import Any

from diffnat_jax.diffusion.isotropic import Isotropic
from diffnat_jax.diffusion.process import Process
from diffnat_jax.diffusion.schedules import STEPS
from diffnat_jax.errors import require, require_choice
from diffnat_jax.models.hub import require_supported

# diffusers' name: (ours, the first β, the last β)
_SCHEDULES = {
    "linear": ("linear", 1e-4, 0.02),
    "squaredcos_cap_v2": ("cosine", 1e-4, 0.02),
    "scaled_linear": ("scaled_linear", 0.00085, 0.012),
}
_PREDICTIONS = {"epsilon": "noise", "sample": "x0", "v_prediction": "v"}


def _config(schedule: str, prediction: str) -> dict[str, Any]:
    _, start, end = _SCHEDULES[schedule]
    return {
        "beta_schedule": schedule,
        "beta_start": start,
        "beta_end": end,
        "prediction_type": prediction,
        "num_train_timesteps": STEPS,
        "trained_betas": None,
        "rescale_betas_zero_snr": False,
        "thresholding": False,
    }


def from_config(config: Mapping[str, Any], source: str) -> Isotropic:
    schedule = config.get("beta_schedule", "linear")
    prediction = config.get("prediction_type", "epsilon")
    require_choice(f"The beta_schedule of {source}", schedule, _SCHEDULES)
    require_choice(f"The prediction_type of {source}", prediction, _PREDICTIONS)
    require_supported(source, config, _config(schedule, prediction))
    return Isotropic(_SCHEDULES[schedule][0], _PREDICTIONS[prediction])


def to_config(process: Process) -> dict[str, Any]:
    configs: dict[Process, dict[str, Any]] = {
        Isotropic(our_schedule, our_prediction): _config(schedule, prediction)
        for schedule, (our_schedule, _, _) in _SCHEDULES.items()
        for prediction, our_prediction in _PREDICTIONS.items()
    }
    require(
        process in configs,
        f"diffusers' DDPMPipeline cannot sample {process}. Only the isotropic process with "
        "noise, x0 or v prediction can be exported.",
    )
    sampling = {"clip_sample": True, "timestep_spacing": "trailing"}
    return {"_class_name": "DDPMScheduler", **configs[process], **sampling}

"""Unconditional models to and from diffusers' DDPMPipeline folders."""

from pathlib import Path
from typing import Any

from diffnat_jax import files, parallel
from diffnat_jax.diffusion.isotropic import Isotropic
from diffnat_jax.diffusion.schedules import STEPS
from diffnat_jax.errors import require, require_choice
from diffnat_jax.models import diffusers_unet, hub
from diffnat_jax.models.unet import UNet
from diffnat_jax.tasks.model import Model, Sampling
from diffnat_jax.tasks.task import Task, Weights

# diffusers' name: ours
_SCHEDULES = {"linear": "linear", "squaredcos_cap_v2": "cosine"}
_PREDICTIONS = {"epsilon": "noise", "sample": "x0", "v_prediction": "v"}
_FIXED = {
    "num_train_timesteps": STEPS,
    "beta_start": 1e-4,
    "beta_end": 0.02,
    "trained_betas": None,
    "rescale_betas_zero_snr": False,
    "thresholding": False,
}


def _component(root: Path, name: str) -> Path:
    """Early pipelines keep all their files in one folder."""
    return root / name if (root / name).is_dir() else root


def read(name: str) -> Model:
    index = hub.folder(name, ["model_index.json"]) / "model_index.json"
    require(
        index.exists(),
        f"{name} is not a model: a run directory has run.json, and a diffusers pipeline has "
        "model_index.json.",
    )
    kind = hub.read_json(index).get("_class_name")
    require_choice(f"The pipeline of {name}", kind, ("DDPMPipeline", "DDIMPipeline"))
    root = hub.folder(name, ["*.json", f"*{diffusers_unet.WEIGHTS_FILE}"])

    scheduler = hub.read_json(_component(root, "scheduler") / "scheduler_config.json")
    diffusers_unet.require_supported(name, scheduler, _FIXED)
    schedule = scheduler.get("beta_schedule", "linear")
    prediction = scheduler.get("prediction_type", "epsilon")
    require_choice(f"The beta_schedule of {name}", schedule, _SCHEDULES)
    require_choice(f"The prediction_type of {name}", prediction, _PREDICTIONS)
    process = Isotropic(_SCHEDULES[schedule], _PREDICTIONS[prediction])
    clip = scheduler.get("clip_sample_range", 1.0) if scheduler.get("clip_sample", True) else None

    spec, params, config = diffusers_unet.read(_component(root, "unet"))
    diffusers_unet.require_supported(name, config, {"in_channels": 3, "out_channels": 3})
    side: Any = config.get("sample_size")
    require(side, f"The UNet of {name} has no sample_size. Add the image size to its config.json.")
    size = (side, side) if isinstance(side, int) else tuple(side)
    task = Task(UNet(spec, dtype=parallel.compute_dtype()), process, size, clip=clip)
    return Model(task, Weights(params, {}), Sampling.of(process, None, None))


def write(model: Model, folder: files.PathLike) -> None:
    task, target = model.task, files.locate(folder)
    processes = {
        Isotropic(schedule, prediction): {"beta_schedule": beta, "prediction_type": kind}
        for beta, schedule in _SCHEDULES.items()
        for kind, prediction in _PREDICTIONS.items()
    }
    require(
        task.process in processes,
        f"diffusers' DDPMPipeline cannot sample {task.process}. Only the isotropic process with "
        "noise, x0 or v prediction can be exported.",
    )
    diffusers_unet.write(
        target / "unet", task.network.architecture, model.weights.params, task.size
    )
    scheduler = {"_class_name": "DDPMScheduler", **_FIXED, **processes[task.process]}
    scheduler |= {"clip_sample": True, "timestep_spacing": "trailing"}
    files.write_json(target / "scheduler" / "scheduler_config.json", scheduler)
    components = {"unet": ["diffusers", "UNet2DModel"], "scheduler": ["diffusers", "DDPMScheduler"]}
    files.write_json(target / "model_index.json", {"_class_name": "DDPMPipeline", **components})

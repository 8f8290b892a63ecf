"""Unconditional models to and from diffusers' DDPMPipeline folders."""

from pathlib import Path
from typing import Any

from diffnat_jax import files, parallel
from diffnat_jax.diffusion.isotropic import Isotropic
from diffnat_jax.diffusion.schedules import STEPS
from diffnat_jax.errors import require, require_choice
from diffnat_jax.models import diffusers_unet, hub, weights
from diffnat_jax.models.unet import UNet
from diffnat_jax.tasks.codecs import Pixels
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


def _component(root: Path, name: str) -> str:
    """Early pipelines keep all their files in one folder."""
    return f"{name}/" if (root / name).is_dir() else ""


def read(name: str) -> Model:
    root = hub.folder(name, ["model_index.json", "*config.json"])
    require(
        (root / "model_index.json").exists(),
        f"{name} is not a model: a run directory has run.json, and a diffusers pipeline has "
        "model_index.json.",
    )
    kind = hub.read_json(root / "model_index.json").get("_class_name")
    require_choice(f"The pipeline of {name}", kind, ("DDPMPipeline", "DDIMPipeline"))

    scheduler = hub.read_json(root / _component(root, "scheduler") / "scheduler_config.json")
    diffusers_unet.require_supported(name, scheduler, _FIXED)
    schedule = scheduler.get("beta_schedule", "linear")
    prediction = scheduler.get("prediction_type", "epsilon")
    require_choice(f"The beta_schedule of {name}", schedule, _SCHEDULES)
    require_choice(f"The prediction_type of {name}", prediction, _PREDICTIONS)
    process = Isotropic(_SCHEDULES[schedule], _PREDICTIONS[prediction])
    clip = scheduler.get("clip_sample_range", 1.0) if scheduler.get("clip_sample", True) else None

    config = hub.read_json(root / _component(root, "unet") / "config.json")
    network = UNet(diffusers_unet.from_config(config, name), dtype=parallel.compute_dtype())
    diffusers_unet.require_supported(name, config, {"in_channels": 3, "out_channels": 3})
    side: Any = config.get("sample_size")
    require(side, f"The UNet of {name} has no sample_size. Add the image size to its config.json.")
    size = (side, side) if isinstance(side, int) else tuple(side)
    tensors = diffusers_unet.read_tensors(name, _component(root, "unet"))
    params = weights.from_torch(tensors, network.param_shapes(), name)
    task = Task(network, process, size, clip=clip)
    return Model(task, Weights(params, {}), Sampling.default(process))


def write(model: Model, folder: files.PathLike) -> None:
    task, target = model.task, files.locate(folder)
    require(
        task.upscaling is None and task.codec == Pixels(),
        "diffusers' DDPMPipeline is unconditional and works on pixels, and this model is not.",
    )
    processes: dict[object, dict[str, str]] = {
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

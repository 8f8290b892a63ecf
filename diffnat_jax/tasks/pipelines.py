"""Models from diffusers' pipelines, in a folder or on the hub."""

from pathlib import Path
from typing import Any

from diffnat_jax import parallel
from diffnat_jax.errors import require, require_choice
from diffnat_jax.models import autoencoder, diffusers_unet, hub
from diffnat_jax.models.text_encoder import TextEncoder
from diffnat_jax.models.unet import UNet
from diffnat_jax.tasks import schedulers
from diffnat_jax.tasks.codecs import Latents
from diffnat_jax.tasks.model import Model
from diffnat_jax.tasks.task import Task, Weights
from diffnat_jax.tasks.text_to_image import TextToImage

_STABLE_DIFFUSION = "StableDiffusionPipeline"


def _configs(name: str, kinds: tuple[str, ...]) -> tuple[Path, str]:
    """The folder that has a pipeline's config files, and its class."""
    root = hub.folder(name, ["model_index.json", "*config.json"])
    require(
        (root / "model_index.json").exists(),
        f"{name} is not a model: a run directory has run.json, and a diffusers pipeline has "
        "model_index.json.",
    )
    kind: Any = hub.read_json(root / "model_index.json").get("_class_name")
    require_choice(f"The pipeline of {name}", kind, kinds)
    return root, kind


def _component(root: Path, name: str) -> str:
    """Early pipelines keep all their files in one folder."""
    return f"{name}/" if (root / name).is_dir() else ""


def _size(config: dict[str, Any], name: str, factor: int = 1) -> Any:
    side: Any = config.get("sample_size")
    require(side, f"The UNet of {name} has no sample_size. Add the image size to its config.json.")
    return tuple(factor * each for each in ((side, side) if isinstance(side, int) else side))


def _unconditional(name: str, root: Path, dtype: Any) -> Task:
    scheduler = hub.read_json(root / _component(root, "scheduler") / "scheduler_config.json")
    process = schedulers.from_config(scheduler, name)
    clip = scheduler.get("clip_sample_range", 1.0) if scheduler.get("clip_sample", True) else None
    config = hub.read_json(root / _component(root, "unet") / "config.json")
    network = UNet(diffusers_unet.from_config(config, name), dtype=dtype)
    hub.require_supported(name, config, {"in_channels": 3, "out_channels": 3})
    return Task(network, process, _size(config, name), clip=clip)


def stable_diffusion(name: str, dtype: Any) -> TextToImage:
    """Reads the configs only."""
    root, _ = _configs(name, (_STABLE_DIFFUSION,))
    config = hub.read_json(root / "unet/config.json")
    network = UNet(diffusers_unet.from_text_config(config, name), dtype=dtype)
    design, text = autoencoder.read_design(name, "vae/"), TextEncoder.open(name)
    channels = dict.fromkeys(("in_channels", "out_channels"), design.latent_channels)
    hub.require_supported(name, config, {**channels, "cross_attention_dim": text.width})
    return TextToImage(
        network,
        schedulers.from_config(hub.read_json(root / "scheduler/scheduler_config.json"), name),
        _size(config, name, design.factor),
        clip=None,
        codec=Latents(name, autoencoder.Autoencoder(design, dtype), "vae/"),
        text=text,
    )


def read(name: str, dtype: Any = None) -> Model:
    root, kind = _configs(name, ("DDPMPipeline", "DDIMPipeline", _STABLE_DIFFUSION))
    dtype = dtype or parallel.compute_dtype()
    reads_text = kind == _STABLE_DIFFUSION
    task = stable_diffusion(name, dtype) if reads_text else _unconditional(name, root, dtype)
    params = diffusers_unet.read_params(name, _component(root, "unet"), task.param_shapes())
    return Model(task, Weights(params, task.load_frozen()), task.default_sampling())

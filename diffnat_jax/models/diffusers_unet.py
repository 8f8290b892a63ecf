"""The UNet to and from diffusers' UNet2DModel."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from diffnat_jax import files
from diffnat_jax.errors import UserError, require
from diffnat_jax.models import hub, weights
from diffnat_jax.models.unet import Architecture

WEIGHTS_FILE = "diffusion_pytorch_model.safetensors"

# Our field: (diffusers' key, its value when a config leaves it out)
_FIELDS = {
    "in_channels": ("in_channels", 3),
    "out_channels": ("out_channels", 3),
    "blocks": ("layers_per_block", 2),
    "middle_attention": ("add_attention", True),
    "head_width": ("attention_head_dim", 8),
    "groups": ("norm_num_groups", 32),
    "epsilon": ("norm_eps", 1e-5),
    "downsample_padding": ("downsample_padding", 1),
    "cos_first": ("flip_sin_to_cos", True),
    "frequency_shift": ("freq_shift", 0),
}
# Options of diffusers' that we have in one form only.
_FIXED = {
    "_class_name": "UNet2DModel",
    "act_fn": "silu",
    "center_input_sample": False,
    "class_embed_type": None,
    "mid_block_scale_factor": 1,
    "mid_block_type": "UNetMidBlock2D",
    "num_class_embeds": None,
    "time_embedding_type": "positional",
}
_OLD_ATTENTION_NAMES = {
    ".query.": ".to_q.",
    ".key.": ".to_k.",
    ".value.": ".to_v.",
    ".proj_attn.": ".to_out.0.",
}


def require_supported(source: object, config: Mapping[str, Any], ours: Mapping[str, Any]) -> None:
    """Refuses a config that sets any of these keys differently."""
    for key, value in ours.items():
        found = config.get(key, value)
        found = list(found) if isinstance(found, tuple) else found
        require(found == value, f"{source} has {key}={found!r}; only {value!r} is supported here.")


def to_config(spec: Architecture) -> dict[str, Any]:
    def block_types(direction: str) -> list[str]:
        plain = (
            f"Resnet{direction}sampleBlock2D" if spec.resnet_resampling else f"{direction}Block2D"
        )
        return [f"Attn{direction}Block2D" if attends else plain for attends in spec.attention]

    resampling = "resnet" if spec.resnet_resampling else "conv"
    return {
        **_FIXED,
        **{key: getattr(spec, field) for field, (key, _) in _FIELDS.items()},
        "attn_norm_num_groups": spec.groups,
        "block_out_channels": list(spec.widths),
        "down_block_types": block_types("Down"),
        "up_block_types": block_types("Up")[::-1],
        "downsample_type": resampling,
        "upsample_type": resampling,
        "resnet_time_scale_shift": "scale_shift" if spec.scale_shift else "default",
    }


def from_config(config: Mapping[str, Any], source: object) -> Architecture:
    require_supported(source, config, _FIXED)
    blocks = config["down_block_types"]
    spec = Architecture(
        widths=tuple(config["block_out_channels"]),
        attention=tuple(block.startswith("Attn") for block in blocks),
        scale_shift=config.get("resnet_time_scale_shift") == "scale_shift",
        resnet_resampling=blocks[0].startswith("Resnet")
        or (blocks[0].startswith("Attn") and config.get("downsample_type") == "resnet"),
        **{field: config.get(key, default) for field, (key, default) in _FIELDS.items()},
    )
    # Whatever we cannot express does not survive the way back.
    ours = to_config(spec)
    stated = {"downsample_type": "conv", "upsample_type": "conv", **config}
    if not any(spec.attention[:-1]):  # only attention blocks read these two
        del ours["downsample_type"]
    if not any(spec.attention[1:]):
        del ours["upsample_type"]
    # Unset, it follows norm_num_groups; but with scale_shift it drops the middle's normalisation.
    implied = None if spec.scale_shift and spec.middle_attention else spec.groups
    stated["attn_norm_num_groups"] = config.get("attn_norm_num_groups") or implied
    require_supported(source, stated, ours)
    return spec


def read_tensors(name: str, component: str = "") -> dict[str, np.ndarray]:
    """The weights of a folder or hub model, or of a component of it, under today's names."""
    for file in (WEIGHTS_FILE, "diffusion_pytorch_model.bin"):
        path = hub.folder(name, [component + file]) / component / file
        if path.exists():
            return weights.renamed(hub.read_tensors(path), _OLD_ATTENTION_NAMES)
    raise UserError(f"{name} has no {component}{WEIGHTS_FILE}.")


def write(folder: files.PathLike, spec: Architecture, params: Any, size: tuple[int, int]) -> None:
    import safetensors.numpy

    target = files.locate(folder)
    sample_size = size[0] if size[0] == size[1] else list(size)
    files.write_json(target / "config.json", {**to_config(spec), "sample_size": sample_size})
    content = safetensors.numpy.save(weights.to_torch(params), {"format": "pt"})
    files.write_bytes(target / WEIGHTS_FILE, content)

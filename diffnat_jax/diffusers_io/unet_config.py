"""The UNet to and from diffusers' UNet2DModel and UNet2DConditionModel."""

from collections.abc import Mapping
from typing import Any

from diffnat_jax.errors import require
from diffnat_jax.networks.unet import Architecture
from diffnat_jax.weights.hub import require_supported

# Our field: (diffusers' key, its value when a config leaves it out)
_FIELDS = {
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
# The same for Stable Diffusion v1.
_FIXED_WITH_TEXT = {
    **_FIXED,
    "_class_name": "UNet2DConditionModel",
    "mid_block_type": "UNetMidBlock2DCrossAttn",
    "resnet_time_scale_shift": "default",
    "attention_type": "default",
    **dict.fromkeys(("conv_in_kernel", "conv_out_kernel"), 3),
    **dict.fromkeys(("transformer_layers_per_block", "resnet_out_scale_factor"), 1),
    **dict.fromkeys(("use_linear_projection", "dual_cross_attention"), False),
    **dict.fromkeys(("only_cross_attention", "resnet_skip_time_act"), False),
    **dict.fromkeys(("addition_embed_type", "encoder_hid_dim", "cross_attention_norm")),
    **dict.fromkeys(("time_embedding_dim", "time_embedding_act_fn", "timestep_post_act")),
    **dict.fromkeys(("time_cond_proj_dim", "reverse_transformer_layers_per_block")),
}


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


def from_text_config(config: Mapping[str, Any], source: object) -> Architecture:
    attention = tuple(block.startswith("CrossAttn") for block in config["down_block_types"])
    down, up = (
        [
            f"CrossAttn{direction}Block2D" if attends else f"{direction}Block2D"
            for attends in attention
        ]
        for direction in ("Down", "Up")
    )
    require_supported(
        source, config, {**_FIXED_WITH_TEXT, "down_block_types": down, "up_block_types": up[::-1]}
    )
    for key in ("attention_head_dim", "cross_attention_dim", "layers_per_block", "norm_num_groups"):
        require(
            isinstance(config.get(key), int),
            f"{source} has {key}={config.get(key)!r}; only one number is supported here.",
        )
    fields = {field: config.get(key, default) for field, (key, default) in _FIELDS.items()}
    fields["heads"] = fields.pop("head_width")  # in this class, attention_head_dim is a count
    widths = tuple(config["block_out_channels"])
    return Architecture(widths, attention, **fields)

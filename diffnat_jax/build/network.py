"""The network, from the sections `network` and `model`; and the way back for a UNet."""

import math
from typing import Any

from jax.typing import DTypeLike
from ml_collections import FrozenConfigDict

from diffnat_jax import extensions
from diffnat_jax.errors import require, require_choice
from diffnat_jax.networks.network import Network
from diffnat_jax.networks.unet import Architecture, UNet
from diffnat_jax.training.run_directory import Settings

_ADM = {"epsilon": 1e-5, "scale_shift": True, "resnet_resampling": True, "cos_first": True}
# What each changes of Architecture's defaults.
_STYLES: dict[str, dict[str, Any]] = {"ddpm": {}, "adm": _ADM | {"frequency_shift": 0}}


def _architecture(model: FrozenConfigDict, side: int) -> Architecture:
    require_choice("model.style", model.style, _STYLES)
    require(
        0 < len(model.multipliers) <= 12 and all(1 <= x <= 64 for x in model.multipliers),
        "model.multipliers needs a number from 1 to 64 for each of up to 12 levels: (1,2,2).",
    )
    require(
        model.width % 2 == 0 and model.width % model.groups == 0,
        f"model.width ({model.width}) must be even, and divisible by groups ({model.groups}).",
    )
    widths = tuple(model.width * multiplier for multiplier in model.multipliers)
    details = {key: value for key, value in model.details.items() if value is not None}
    spec = Architecture(
        widths=widths,
        attention=tuple(side >> level in model.attention_at for level in range(len(widths))),
        blocks=model.blocks,
        head_width=model.head_width or None,
        groups=model.groups,
        **_STYLES[model.style] | details,
    )
    attending = [w for w, attends in zip(widths, spec.attention, strict=True) if attends]
    for width in (*attending, widths[-1]):
        require(
            width % (spec.head_width or width) == 0,
            f"model.head_width ({model.head_width}) must divide the width of each level with "
            f"attention ({width}). 0 gives one head.",
        )
    return spec


def network(config: FrozenConfigDict, side: int, out_channels: int, dtype: DTypeLike) -> Network:
    """`side` is the shorter one of x_t."""
    name = config.network.name
    common = {"out_channels": out_channels, "dtype": dtype, "remat": config.train.remat}
    if name != "unet":
        return extensions.NETWORKS[name](**config.network.get(name, {}), **common)
    return UNet(_architecture(config.model, side), config.model.dropout, **common)


def nearest_levels(asked: tuple[int, ...], spec: Architecture, side: int) -> tuple[int, ...]:
    """The sides of the levels nearest to those asked for. One larger than x_t matches none."""
    sides = [side >> level for level in range(len(spec.widths))]

    def nearest(wanted: int) -> int:
        return min(sides, key=lambda each: abs(math.log(each / wanted)))

    return tuple(dict.fromkeys(nearest(x) if 0 < x <= side else x for x in asked))


def attention_at(spec: Architecture, side: int) -> tuple[int, ...]:
    return tuple(side >> level for level, attends in enumerate(spec.attention) if attends)


def unet_settings(spec: Architecture, side: int, detail_keys: list[str]) -> Settings:
    """Those that build this architecture."""
    style, width = "adm" if spec.scale_shift else "ddpm", math.gcd(*spec.widths)
    usual = Architecture((), (), **_STYLES[style])
    settings = {
        "style": style,
        "width": width,
        "multipliers": tuple(each // width for each in spec.widths),
        "attention_at": attention_at(spec, side),
        "blocks": spec.blocks,
        "head_width": spec.head_width or 0,
        "groups": spec.groups,
    }
    for key in detail_keys:
        value = getattr(spec, key)
        settings[f"details.{key}"] = None if value == getattr(usual, key) else value
    return {"network.name": "unet"} | {f"model.{key}": value for key, value in settings.items()}

"""The only reader of a config: checks it, and builds the objects that it describes."""

import dataclasses
import math
import operator
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from diffnat_jax import config as configs
from diffnat_jax import files, parallel
from diffnat_jax.data import sources
from diffnat_jax.diffusion import PROCESSES
from diffnat_jax.diffusion.process import Process
from diffnat_jax.errors import UserError, require, require_choice
from diffnat_jax.models import autoencoder, lpips
from diffnat_jax.models.unet import Architecture, UNet
from diffnat_jax.naturalness.loss import DEFAULT_WEIGHT
from diffnat_jax.tasks.codecs import Codec, Latents, Pixels
from diffnat_jax.tasks.image_losses import ImageLoss, KurtosisConcentration, Perceptual
from diffnat_jax.tasks.model import Sampling
from diffnat_jax.tasks.task import Task
from diffnat_jax.tasks.upscaling import DOWNSAMPLINGS, Upscaling
from diffnat_jax.training.loop import Timetable
from diffnat_jax.training.step import Optimization, Trainer

# Key: (the least value, the value that it must stay below)
_RANGES: dict[str, tuple[float, float]] = {
    "seed": (0, 2**32),
    "data.resolution": (2, math.inf),
    "eval.num": (2, math.inf),
    "model.width": (4, math.inf),
    **dict.fromkeys(
        ("train.steps", "train.batch_size", "train.accumulate", "train.log_every"), (1, 2**31)
    ),
    **dict.fromkeys(("train.checkpoint_every", "model.blocks", "model.groups"), (1, math.inf)),
    **dict.fromkeys(("train.preview_every", "train.keep_checkpoints", "kc.weight"), (0, math.inf)),
    **dict.fromkeys(("optimizer.learning_rate", "optimizer.warmup_steps"), (0, math.inf)),
    **dict.fromkeys(("optimizer.weight_decay", "optimizer.clip_norm"), (0, math.inf)),
    **dict.fromkeys(("optimizer.beta1", "optimizer.beta2", "optimizer.ema_decay"), (0, 1)),
    "model.head_width": (0, math.inf),
    "model.dropout": (0, 1),
    **dict.fromkeys(("lpips.weight", "sr.gain"), (0, math.inf)),
    "sr.scale": (1, math.inf),
}
# What may differ when a run continues. The images are compared by content, not by where they lie.
_FREE_ON_RESUME = (
    *("data.source", "data.eval_source", "eval.", "sample.", "model.init_from"),
    *("train.steps", "train.log_every", "train.checkpoint_every", "train.keep_checkpoints"),
    *("train.preview_every", "train.accumulate", "train.remat", "train.dtype"),
)


@dataclasses.dataclass(frozen=True)
class Experiment:
    """A checked config, as objects."""

    values: dict[str, Any]  # with nothing left to a default, for run.json
    task: Task
    sampling: Sampling
    optimization: Optimization
    timetable: Timetable
    seed: int
    batch_size: int
    accumulate: int
    source: str
    eval_source: str
    eval_num: int
    init_from: str

    def trainer(self) -> Trainer:
        """Apart from the rest, because only training cares whether the batch fits the devices."""
        devices = parallel.device_count()
        parts = devices * self.accumulate
        require(
            self.batch_size % parts == 0,
            f"train.batch_size is {self.batch_size}, which does not divide over {devices} "
            f"device(s) with train.accumulate={self.accumulate}. Use a multiple of {parts}, such "
            f"as --config.train.batch_size={-(-self.batch_size // parts) * parts}.",
        )
        return Trainer(self.task, self.optimization, self.seed, self.batch_size, self.accumulate)

    def meaning(self) -> dict[str, Any]:
        """The settings that decide the weights, by dotted key."""
        flat = configs.flatten(self.values)
        return {key: value for key, value in flat.items() if not key.startswith(_FREE_ON_RESUME)}


def experiment(values: ConfigDict | Mapping[str, Any]) -> Experiment:
    config = configs.complete(values)
    process = _process(config)
    _fill_in(config, process)
    for key, (least, limit) in _RANGES.items():
        value = operator.attrgetter(key)(config)
        below = f" and below {limit}" if limit < math.inf else ""
        require(
            value is not None and least <= value < limit,
            f"{key} is {value}, but must be at least {least}{below}.",
        )
    require_choice("train.dtype", config.train.dtype, ("auto", "float32", "bfloat16"))

    stored = config.to_dict()
    stored["process"] = {key: stored["process"][key] for key in ("name", config.process.name)}
    timetable = {field.name: config.train[field.name] for field in dataclasses.fields(Timetable)}
    return Experiment(
        values=stored,
        task=_task(config, process),
        sampling=Sampling.default(process).changed(process, **config.sample),
        optimization=Optimization(**config.optimizer),
        timetable=Timetable(**timetable),
        seed=config.seed,
        batch_size=config.train.batch_size,
        accumulate=config.train.accumulate,
        source=config.data.source,
        eval_source=config.data.eval_source or config.data.source,
        eval_num=config.eval.num,
        init_from=config.model.init_from,
    )


def _fill_in(config: ConfigDict, process: Process) -> None:
    """Sets the values that follow from others, now that every override is in."""
    if config.kc.weight is None:
        config.kc.weight = DEFAULT_WEIGHT if process.estimates_clean_image else 0.0
    if config.model.groups is None:
        config.model.groups = math.gcd(32, config.model.width // 4, config.model.width)
    latent = bool(config.latent.autoencoder)
    if config.sr.gain is None:
        config.sr.gain = 1.0 if latent else 4.0
    if latent and (folder := files.locate(config.latent.autoencoder)).is_dir():
        config.latent.autoencoder = str(folder)
    config.data.source = sources.absolute(config.data.source)
    config.data.eval_source = sources.absolute(config.data.eval_source)


def _process(config: ConfigDict) -> Process:
    name = config.process.name
    require_choice("process.name", name, PROCESSES)
    try:
        return PROCESSES[name](**config.process[name])
    except UserError as error:
        raise UserError(f"process.{name}.{error}") from None


def _architecture(config: ConfigDict, side: int, channels: tuple[int, int]) -> Architecture:
    model = config.model
    require_choice("model.style", model.style, ("ddpm", "adm"))
    require(
        model.multipliers and min(model.multipliers) >= 1,
        "model.multipliers needs a number of at least 1 for each level, such as (1,2,2).",
    )
    require(
        model.width % 2 == 0 and model.width % model.groups == 0,
        f"model.width ({model.width}) must be even, and divisible by groups ({model.groups}).",
    )
    adm = model.style == "adm"
    widths = tuple(model.width * multiplier for multiplier in model.multipliers)
    spec = Architecture(
        widths=widths,
        attention=tuple(side >> level in model.attention_at for level in range(len(widths))),
        in_channels=channels[0],
        out_channels=channels[1],
        blocks=model.blocks,
        head_width=model.head_width or None,
        groups=model.groups,
        epsilon=1e-5 if adm else 1e-6,
        scale_shift=adm,
        resnet_resampling=adm,
        cos_first=adm,
        frequency_shift=0 if adm else 1,
    )
    attending = [w for w, attends in zip(widths, spec.attention, strict=True) if attends]
    for width in (*attending, widths[-1]):
        require(
            width % (spec.head_width or width) == 0,
            f"model.head_width ({model.head_width}) must divide the width of each level with "
            f"attention ({width}). 0 gives one head.",
        )
    return spec


def _image_losses(config: ConfigDict, process: Process) -> dict[str, ImageLoss]:
    losses: dict[str, ImageLoss] = {}
    if config.kc.weight:
        losses["kc"] = KurtosisConcentration(**config.kc)
    if config.lpips.weight:
        require_choice("lpips.network", config.lpips.network, lpips.STAGES)
        least = lpips.LEAST_SIDE[config.lpips.network]
        require(
            config.data.resolution >= least, f"The LPIPS loss needs images of {least}² or more."
        )
        losses["lpips"] = Perceptual(**config.lpips)
    for name in losses:
        require(
            process.estimates_clean_image,
            f"The {name} loss reads the network's estimate of the clean image, and "
            f"{config.process.name} has none: it predicts only the next blur level. Set "
            f"--config.{name}.weight=0.",
        )
    return losses


def _codec(config: ConfigDict, dtype: Any) -> Codec:
    if not (name := config.latent.autoencoder):
        return Pixels()
    require(0 < config.latent.decoded_share <= 1, "latent.decoded_share must be in (0, 1].")
    return Latents(name, autoencoder.Autoencoder(autoencoder.read_design(name), dtype))


def _task(config: ConfigDict, process: Process) -> Task:
    side, latent, sr = config.data.resolution, bool(config.latent.autoencoder), config.sr
    require_choice("sr.downsampling", sr.downsampling, DOWNSAMPLINGS)
    upscaling = Upscaling(**sr) if sr.scale > 1 else None
    require(
        process.estimates_clean_image or not (upscaling or latent),
        f"{config.process.name} starts from blurred training photos and sharpens their pixels, so "
        "it suits neither super-resolution nor latents. Choose another process.name.",
    )
    dtype = parallel.compute_dtype(config.train.dtype)
    codec = _codec(config, dtype)
    channels = codec.channels * (2 if upscaling else 1), codec.channels * process.heads
    spec = _architecture(config, side // codec.factor, channels)
    multiple = math.lcm(spec.size_multiple * codec.factor, sr.scale)
    require(
        side % multiple == 0,
        f"data.resolution is {side}, but the UNet must halve it {len(spec.widths) - 1} times"
        + f" after the autoencoder divides it by {codec.factor}" * latent
        + f", and sr.scale ({sr.scale}) must divide it" * bool(upscaling)
        + f". Use a multiple of {multiple}, such as --config.data.resolution="
        f"{-(-side // multiple) * multiple}, or fewer model.multipliers.",
    )
    residual = upscaling and sr.gain
    return Task(
        network=UNet(spec, config.model.dropout, dtype, config.train.remat),
        process=process,
        size=(side, side),
        flip=config.data.flip,
        clip=None if latent else 2 * sr.gain if residual else 1.0,
        codec=codec,
        upscaling=upscaling,
        image_losses=_image_losses(config, process),
        decoded_share=config.latent.decoded_share if latent else 1.0,
    )

"""The only reader of a config: checks it, and builds the objects that it describes."""

import dataclasses
import math
import operator
import re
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
from diffnat_jax.tasks import pipelines, tuning
from diffnat_jax.tasks.class_images import ClassImages
from diffnat_jax.tasks.codecs import Codec, Latents, Pixels
from diffnat_jax.tasks.image_losses import ImageLoss, KurtosisConcentration, Perceptual
from diffnat_jax.tasks.personalisation import Personalisation, Subject
from diffnat_jax.tasks.sampling import Sampling
from diffnat_jax.tasks.task import Task
from diffnat_jax.tasks.upscaling import DOWNSAMPLINGS, Upscaling
from diffnat_jax.training.loop import Timetable
from diffnat_jax.training.optimization import OPTIMIZERS, Optimization
from diffnat_jax.training.step import Trainer

_RATE_TIMES_WIDTH = 0.064  # 2e-3 was best at a width of 32, and a wider layer sums more updates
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
    **dict.fromkeys(("sr.scale", "subject.class_images", "subject.lora_rank"), (1, math.inf)),
    "subject.prior_weight": (0, math.inf),
}
# What may differ when a run continues. The images are compared by content, not by where they lie.
_FREE_ON_RESUME = (
    *("data.source", "data.eval_source", "eval.", "sample.", "model.init_from"),
    *("train.steps", "train.log_every", "train.checkpoint_every", "train.keep_checkpoints"),
    *("train.preview_every", "train.accumulate", "train.remat", "train.dtype"),
    "subject.class_source",
)
# What a personalised model takes from its base.
_FROM_THE_BASE = ("model.", "process.", "sr.", "latent.autoencoder")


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
    subject: Subject | None
    class_images: ClassImages | None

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
        flat = {"subject.method": ""} | configs.flatten(self.values)
        return {key: value for key, value in flat.items() if not key.startswith(_FREE_ON_RESUME)}


def experiment(values: ConfigDict | Mapping[str, Any]) -> Experiment:
    config = configs.complete(values)
    personalised = bool(config.subject.method)
    unused = _FROM_THE_BASE if personalised else ("subject.",)
    _require_untouched(config, unused)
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
    require_choice("optimizer.name", config.optimizer.name, OPTIMIZERS)

    require(0 < config.latent.decoded_share <= 1, "latent.decoded_share must be in (0, 1].")

    personal = _personalisation(config) if personalised else None
    task = personal or _task(config, process)
    stored = config.to_dict()
    stored["process"] = {key: stored["process"][key] for key in ("name", config.process.name)}
    timetable = {field.name: config.train[field.name] for field in dataclasses.fields(Timetable)}
    return Experiment(
        values=configs.without(stored, unused),
        task=task,
        sampling=task.default_sampling().changed(task.process, **config.sample),
        optimization=Optimization(**config.optimizer),
        timetable=Timetable(**timetable),
        seed=config.seed,
        batch_size=config.train.batch_size,
        accumulate=config.train.accumulate,
        source=config.data.source,
        eval_source=config.data.eval_source or config.data.source,
        eval_num=config.eval.num,
        init_from=config.model.init_from,
        subject=personal.subject if personal else None,
        class_images=_class_images(config, personal) if personal else None,
    )


def _require_untouched(config: ConfigDict, unused: tuple[str, ...]) -> None:
    method, defaults = config.subject.method, configs.flatten(configs.complete({}))
    reason = (
        f"subject.method={method} takes that from subject.base"
        if method
        else "subject.method is not set. Start from a recipe such as dreambooth_kc"
    )
    for key, value in configs.flatten(config).items():
        require(
            not key.startswith(unused) or value == defaults[key],
            f"{key} would do nothing, because {reason}.",
        )


def _fill_in(config: ConfigDict, process: Process) -> None:
    """Sets the values that follow from others, now that every override is in."""
    if config.kc.weight is None:
        config.kc.weight = DEFAULT_WEIGHT if process.estimates_clean_image else 0.0
    if config.model.groups is None:
        config.model.groups = math.gcd(32, config.model.width // 4, config.model.width)
    if config.optimizer.learning_rate is None:
        config.optimizer.learning_rate = _RATE_TIMES_WIDTH / max(1, config.model.width)
    latent = bool(config.latent.autoencoder)
    if config.sr.gain is None:
        config.sr.gain = 1.0 if latent else 4.0
    for section, key in ((config.latent, "autoencoder"), (config.subject, "base")):
        if section[key] and (folder := files.locate(section[key])).is_dir():
            section[key] = str(folder)
    config.subject.class_source = sources.absolute(config.subject.class_source)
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


def _subject(settings: ConfigDict, method: tuning.Tuning) -> Subject:
    if settings.identifier is None:
        settings.identifier = method.identifier
    subject = Subject(settings.identifier.strip(), settings.class_word.strip(), settings.template)
    require(
        subject.class_word,
        "Say what the photos show in a word or two, such as --config.subject.class_word=dog.",
    )
    require(subject.identifier, f"subject.identifier is empty; the usual is {method.identifier}.")
    require(
        not method.learns_word or re.fullmatch(r"<[a-z0-9_-]+>", subject.identifier),
        f"subject.identifier is {subject.identifier!r}, but a new token must not occur within "
        "other words. Use small letters and digits in angle brackets, such as '<new1>'.",
    )
    require(
        "{}" in subject.template,
        f"subject.template is {subject.template!r}, but needs {{}} where the subject goes.",
    )
    return subject


def _personalisation(config: ConfigDict) -> Personalisation:
    settings, side = config.subject, config.data.resolution
    methods = {
        "dreambooth": tuning.Tuning(),
        "custom_diffusion": tuning.CustomDiffusion(),
        "lora": tuning.LowRank(settings.lora_rank),
    }
    require_choice("subject.method", settings.method, methods)
    method = methods[settings.method]
    subject = _subject(settings, method)
    base = pipelines.stable_diffusion(settings.base, parallel.compute_dtype(config.train.dtype))
    multiple = base.network.architecture.size_multiple * base.codec.factor
    require(
        side % multiple == 0,
        f"data.resolution is {side}, but {settings.base} needs a multiple of {multiple}.",
    )
    task = Personalisation(
        network=base.network.clone(remat=config.train.remat, fixes_first_token=method.learns_word),
        process=base.process,
        size=(side, side),
        flip=config.data.flip,
        clip=None,
        codec=base.codec,
        image_losses=_image_losses(config, base.process),
        decoded_share=config.latent.decoded_share,
        text=base.text.with_word(subject.identifier) if method.learns_word else base.text,
        subject=subject,
        method=method,
        prior_weight=settings.prior_weight,
    )
    task.text.tokenizer(task.training_prompts)  # refuses one that is too long
    return task


def _class_images(config: ConfigDict, task: Personalisation) -> ClassImages | None:
    if not task.prior_weight:
        return None
    return ClassImages(
        source=config.subject.class_source,
        count=config.subject.class_images,
        base=task.base,
        prompt=task.subject.class_prompt,
        side=task.size[0],
        dtype=task.network.dtype,
    )

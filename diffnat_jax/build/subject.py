"""A personalisation of Stable Diffusion, from the section `subject`."""

import dataclasses
import re

from jax.typing import DTypeLike
from ml_collections import FrozenConfigDict

from diffnat_jax.build.recipes import size_of
from diffnat_jax.build.task import images
from diffnat_jax.build.terms import terms
from diffnat_jax.data.dataset import Images
from diffnat_jax.diffusers_io import pipelines
from diffnat_jax.errors import require, require_choice
from diffnat_jax.objective.conditions import Text
from diffnat_jax.objective.streams import Stream
from diffnat_jax.objective.task import Task
from diffnat_jax.objective.terms import Denoising
from diffnat_jax.objective.trainable import KeysAndValues, LowRank, Trainable
from diffnat_jax.personalisation import rescaling
from diffnat_jax.personalisation.class_images import ClassImages
from diffnat_jax.personalisation.streams import ClassExamples, RescaledPhotos, SubjectPhotos
from diffnat_jax.personalisation.subject import Subject


def subject(settings: FrozenConfigDict) -> Subject:
    words = Subject(settings.identifier.strip(), settings.class_word.strip(), settings.template)
    require(
        words.class_word,
        "Say what the photos show in a word or two, such as --config.subject.class_word=dog.",
    )
    require(words.identifier, "subject.identifier is empty. Leave it out for the usual one.")
    require(
        settings.method != "custom_diffusion" or re.fullmatch(r"<[a-z0-9_-]+>", words.identifier),
        f"subject.identifier is {words.identifier!r}, but a new token must not occur within "
        "other words. Use small letters and digits in angle brackets, such as '<new1>'.",
    )
    require(
        "{}" in words.template,
        f"subject.template is {words.template!r}, but needs {{}} where the subject goes.",
    )
    return words


def personalisation(
    config: FrozenConfigDict, words: Subject, dtype: DTypeLike
) -> tuple[Task, tuple[Stream, ...]]:
    settings = config.subject
    methods = {
        "dreambooth": Trainable(settings.base),
        "custom_diffusion": KeysAndValues(settings.base),
        "lora": LowRank(settings.base, settings.lora_rank),
    }
    require_choice("subject.method", settings.method, methods)
    custom = settings.method == "custom_diffusion"
    base = pipelines.stable_diffusion(settings.base, dtype)
    base = dataclasses.replace(base, size=size_of(config.data.resolution))
    assert isinstance(base.condition, Text)
    encoder = base.condition.encoder
    encoder = encoder.with_word(words.identifier) if custom else encoder
    task = dataclasses.replace(
        base,
        network=base.network.clone(remat=config.train.remat, fixes_first_token=custom),
        condition=Text(encoder, words.prompt),
        trainable=methods[settings.method],
    )

    kind, prefixes = (RescaledPhotos, rescaling.PREFIXES) if custom else (SubjectPhotos, ("",))
    photos = kind(
        images(config, config.data.source, task),
        terms(config, task),
        config.data.flip,
        ids=encoder.tokenizer([prefix + words.prompt for prefix in prefixes]),
    )
    if not settings.prior_weight:
        return task, (photos,)
    others: Images = ClassImages(settings.base, base, words.class_prompt, settings.class_images)
    if settings.class_source:
        others = images(config, settings.class_source, task)
    class_terms = {"prior": Denoising(settings.prior_weight)}
    ids = encoder.tokenizer([words.class_prompt])
    return task, (photos, ClassExamples(others, class_terms, ids=ids))

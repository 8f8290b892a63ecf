"""Teaching Stable Diffusion one subject from a few photos, while it keeps the subject's class.

Each photo in a batch comes with one image of the class. What training cannot change is computed
once, into `frozen["tables"]`.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffnat_jax import files, parallel
from diffnat_jax.data.batches import Batch
from diffnat_jax.data.images import to_signed
from diffnat_jax.models import diffusers_unet
from diffnat_jax.tasks import rescaling, tuning
from diffnat_jax.tasks.sampling import Sampling
from diffnat_jax.tasks.task import Draws, Weights
from diffnat_jax.tasks.text_to_image import TextToImage

_FIRST_WORD = "ktn"  # a rare token, which a new word starts from


@dataclasses.dataclass(frozen=True)
class Subject:
    identifier: str
    class_word: str
    template: str  # "{}" stands for the subject, or for its class

    @property
    def name(self) -> str:
        return f"{self.identifier} {self.class_word}"

    @property
    def prompt(self) -> str:
        return self.template.replace("{}", self.name)

    @property
    def class_prompt(self) -> str:
        return self.template.replace("{}", self.class_word)


class Examples(NamedTuple):
    latents: Array
    context: Array
    draws: Draws


@dataclasses.dataclass(frozen=True, kw_only=True)
class Personalisation(TextToImage):
    subject: Subject
    method: tuning.Tuning
    prior_weight: float  # of the class images; 0 trains without them

    @property
    def loss_names(self) -> tuple[str, ...]:
        return *super().loss_names, *["prior"] * bool(self.prior_weight)

    @property
    def training_prompts(self) -> list[str]:
        prefixes = rescaling.PREFIXES if self.method.rescales else [""]
        return [prefix + self.subject.prompt for prefix in prefixes]

    def default_sampling(self) -> Sampling:
        return dataclasses.replace(super().default_sampling(), prompt=self.subject.prompt)

    def exported(self, params: Any) -> files.Contents:
        return self.method.exported(self, params)

    def _read_unet(self, trained: bool) -> Any:
        shapes = tuning.select(self.network.param_shapes(), self.method.trained, trained)
        return shapes and diffusers_unet.read_params(self.base, "unet/", shapes)

    def load_frozen(self) -> dict[str, Any]:
        unet = self.network.in_compute_dtype(self._read_unet(trained=False))
        return super().load_frozen() | {"unet": unet}

    def param_shapes(self) -> Any:
        shapes = self.network.param_shapes()
        added = jax.eval_shape(lambda: self.method.added(jax.random.key(0), shapes))
        if self.method.learns_word:
            added[tuning.NEW_WORD] = jax.ShapeDtypeStruct((self.text.width,), jnp.float32)
        return tuning.merge(tuning.select(shapes, self.method.trained), added)

    def initial_params(self, key: Array) -> Any:
        added = self.method.added(key, self.network.param_shapes())
        if self.method.learns_word:
            pieces = self.text.tokenizer.pieces(_FIRST_WORD)
            added[tuning.NEW_WORD] = self.text.load()["tokens"][pieces].mean(0)
        return tuning.merge(self._read_unet(trained=True), added)

    def unet_params(self, weights: Weights) -> Any:
        return tuning.merge(weights.frozen["unet"], weights.params)

    def context(self, weights: Weights, ids: Array) -> Array:
        return self.text(weights.frozen["text"], ids, weights.params.get(tuning.NEW_WORD))

    def tables(self, frozen: Any, photos: np.ndarray, class_images: np.ndarray | None) -> Any:
        encoder = parallel.BatchMap(lambda p, x: self.codec.encode(p, to_signed(x)), 1)
        codec = parallel.replicate(frozen["codec"])
        prompts = [self.subject.class_prompt, self.subject.prompt]
        contexts = jax.jit(self.text)(frozen["text"], self.text.tokenizer(prompts))
        tables = {"class_context": contexts[0], "context": contexts[1]}
        if class_images is not None:
            tables["class_latents"] = encoder(codec, class_images)
        if not self.method.rescales:
            views = [photos, photos[:, :, ::-1]][: 1 + self.flip]
            tables["latents"] = np.stack([encoder(codec, view) for view in views])
        return tables

    def losses(
        self, weights: Weights, key: Array, part: Batch, batch_size: int
    ) -> dict[str, Array]:
        photo_key, class_key, scale_key, choice_key = jax.random.split(key, 4)
        tables, count = weights.frozen["tables"], len(part.index)

        def keys(key: Array) -> Array:
            return jax.vmap(jax.random.fold_in, (None, 0))(key, part.index)

        def repeated(context: Array) -> Array:
            return jnp.broadcast_to(context, (count, *context.shape))

        draws = self.draw(photo_key, part.index, batch_size)
        images = to_signed(self.flipped(part.pixels, draws))
        if self.method.rescales:
            rescale = jax.vmap(rescaling.rescale, (0, 0, None))
            images, mask, prefix = rescale(keys(scale_key), images, self.codec.factor)
            latents = self.encode(weights, images, None)
        else:
            mask, prefix = jnp.ones((count, 1, 1, 1), bool), jnp.zeros(count, int)
            latents = jnp.asarray(tables["latents"])[draws.flip * int(self.flip), part.row]
        if self.method.learns_word:
            ids = jnp.asarray(self.text.tokenizer(self.training_prompts))
            examples = Examples(latents, self.context(weights, ids[prefix]), draws)
        else:
            examples = Examples(latents, repeated(tables["context"]), draws)

        if self.prior_weight:
            chosen = jax.vmap(jax.random.choice, (0, None))(
                keys(choice_key), tables["class_latents"]
            )
            class_draws = self.draw(class_key, part.index, batch_size)
            others = Examples(chosen, repeated(tables["class_context"]), class_draws)
            examples = jax.tree.map(lambda *pair: jnp.concatenate(pair), examples, others)

        attempt = self.attempt(self.unet_params(weights), *examples)
        own = jax.tree.map(lambda x: x[:count], attempt)
        # In a very small image, the mask can be empty.
        shown = jnp.maximum(mask.mean((1, 2, 3)), 1e-9)
        terms = {"denoising": jnp.mean((own.errors * mask).mean((1, 2, 3)) / shown)}
        if self.prior_weight:
            terms["prior"] = self.prior_weight * attempt.errors[count:].mean()
        # A photo on grey is no natural image, and nothing trains the grey.
        return terms | self.image_terms(
            weights, own, images, None, part.index, batch_size, mask.all((1, 2, 3))
        )

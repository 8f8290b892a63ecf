"""Stable Diffusion: a latent model that reads a prompt, with classifier-free guidance."""

import dataclasses
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffnat_jax import files
from diffnat_jax.diffusion.samplers import Denoiser
from diffnat_jax.errors import require
from diffnat_jax.models import diffusers_unet, hub
from diffnat_jax.models.text_encoder import TextEncoder
from diffnat_jax.models.weights import to_safetensors, to_torch
from diffnat_jax.tasks.sampling import Sampling
from diffnat_jax.tasks.task import Task, Weights


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextToImage(Task):
    text: TextEncoder

    preview_count: ClassVar[int] = 4

    @property
    def base(self) -> str:
        """The pipeline's folder or hub name."""
        return self.text.pipeline

    def load_frozen(self) -> dict[str, Any]:
        return super().load_frozen() | {"text": self.text.load()}

    def unet_params(self, weights: Weights) -> Any:
        return weights.params

    def context(self, weights: Weights, ids: Array) -> Array:
        return self.text(weights.frozen["text"], ids)

    def denoiser(self, params: Any, condition: Any = None, dropout_seeds: Any = None) -> Denoiser:
        def denoise(noisy: Array, t: Array) -> Any:
            timesteps = self.process.timestep(t).reshape(-1)
            return self.network.apply(
                {"params": params}, noisy, timesteps, dropout_seeds, condition
            )

        return denoise

    def default_sampling(self) -> Sampling:
        return Sampling("dpmpp_2m", 25, guidance=7.5)

    def sampling_rows(self, sampling: Sampling, index: np.ndarray) -> dict[str, np.ndarray]:
        require(sampling.prompts, "This model draws from text. Give it a --prompt.")
        ids = self.text.tokenizer([sampling.negative_prompt, *sampling.prompts])
        return {
            "negative": ids[np.zeros_like(index)],
            "prompt": ids[1 + index % len(sampling.prompts)],
            "guidance": np.full((len(index), 1, 1, 1), sampling.guidance, np.float32),
        }

    def sampling_denoiser(
        self, weights: Weights, rows: dict[str, Array], condition: Any
    ) -> Denoiser:
        context = self.context(weights, jnp.concatenate([rows["negative"], rows["prompt"]]))
        both = self.denoiser(self.network.in_compute_dtype(self.unet_params(weights)), context)

        def guided(noisy: Array, t: Array) -> Array:
            away, towards = jnp.split(both(*(jnp.concatenate([x, x]) for x in (noisy, t))), 2)
            return away + rows["guidance"] * (towards - away)

        return guided

    def exported(self, params: Any) -> files.Contents:
        """The base pipeline with these weights in its UNet, and one file for each other's."""
        root = hub.folder(self.base, ["*.json", "tokenizer/*"])
        contents: files.Contents = {"model_index.json": root / "model_index.json"}
        for component in hub.read_json(root / "model_index.json"):
            for path in (root / component).glob("*"):
                if path.suffix in (".json", ".txt") and not path.name.startswith("."):
                    contents[f"{component}/{path.name}"] = path
            if component != "unet" and f"{component}/config.json" in contents:
                path = hub.weights_file(self.base, f"{component}/")
                contents[f"{component}/{path.name.replace('.fp16', '')}"] = path
        unet = to_safetensors(to_torch(params))
        return contents | {f"unet/{diffusers_unet.WEIGHTS_FILE}": unet}

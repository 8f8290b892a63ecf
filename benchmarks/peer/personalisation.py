"""The step of diffusers' DreamBooth examples, with prior preservation, and their pipeline."""

from typing import Any

import diffusers
import torch
from diffusers.training_utils import cast_training_params

from benchmarks.peer.setup import DEVICE, Setup, Work


def _trainable(unet: Any, setup: Setup, rank: int) -> list[Any]:
    if rank:
        import peft

        unet.requires_grad_(False).to(setup.dtype)
        targets = ["to_q", "to_k", "to_v", "to_out.0"]
        unet.add_adapter(peft.LoraConfig(r=rank, lora_alpha=rank, target_modules=targets))
        cast_training_params(unet)
    return [parameter for parameter in unet.parameters() if parameter.requires_grad]


def _pipeline(base: str) -> Any:
    pipeline = diffusers.StableDiffusionPipeline.from_pretrained(base, safety_checker=None)
    pipeline.scheduler = diffusers.DDIMScheduler.from_config(pipeline.scheduler.config)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def training(setup: Setup, base: str, batch: int, side: int, rank: int, kc_weight: float) -> Work:
    """With a `rank`, LoRA."""
    pipeline = _pipeline(base)
    scheduler = pipeline.scheduler
    unet = setup.placed(pipeline.unet).train()
    vae = setup.placed(pipeline.vae).requires_grad_(False).to(setup.dtype)
    text = pipeline.text_encoder.requires_grad_(False).to(DEVICE, setup.dtype)
    update = setup.updater(_trainable(unet, setup, rank))
    pipeline.unet, vae.decoder = setup.fast(unet), setup.fast(vae.decoder)
    images = setup.placed(torch.rand(2 * batch, 3, side, side) * 2 - 1).to(setup.dtype)
    prompts = ["a sks dog"] * batch + ["a dog"] * batch
    ids = pipeline.tokenizer(prompts, padding="max_length", return_tensors="pt").input_ids.to(
        DEVICE
    )
    shares, scaling = scheduler.alphas_cumprod.to(DEVICE), vae.config.scaling_factor

    def encoded() -> tuple[Any, Any]:
        return vae.encode(images).latent_dist.sample().float() * scaling, text(ids)[0]

    cached = encoded() if setup.tuned else None

    def step() -> None:
        latents, context = cached or encoded()
        noise = torch.randn_like(latents)
        timesteps = torch.randint(0, 1000, (len(latents),), device=DEVICE)
        noisy = scheduler.add_noise(latents, noise, timesteps)
        with setup.autocast():
            output = pipeline.unet(noisy, timesteps, context).sample.float()
        loss = 2 * torch.nn.functional.mse_loss(output, noise)
        if kc_weight:
            from benchmarks.peer.kurtosis import spread

            share = shares[timesteps[:batch]].view(-1, 1, 1, 1)
            estimate = (noisy[:batch] - (1 - share).sqrt() * output[:batch]) / share.sqrt()
            decoded = vae.decode((estimate / scaling).to(setup.dtype)).sample.float()
            loss += kc_weight * (share.ravel() * spread(decoded)).mean()
        update(loss)

    return step


def sampling(setup: Setup, pipeline: str, batch: int, steps: int) -> Work:
    loaded = _pipeline(pipeline).to(DEVICE, setup.dtype)
    loaded.unet = setup.fast(setup.placed(loaded.unet))
    loaded.vae.decoder = setup.fast(setup.placed(loaded.vae.decoder))
    return lambda: loaded(["a dog"] * batch, num_inference_steps=steps, output_type="np")

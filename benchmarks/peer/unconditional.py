"""The step of diffusers' unconditional example, and DDIM."""

from typing import Any

import diffusers
import torch
from diffusers.training_utils import EMAModel

from benchmarks.peer.setup import DEVICE, Setup, Work


def _images(setup: Setup, unet: Any, batch: int) -> Any:
    return setup.placed(torch.randn(batch, 3, *[unet.config.sample_size] * 2))


def training(setup: Setup, pipeline: str, batch: int, dropout: float) -> Work:
    unet = diffusers.UNet2DModel.from_pretrained(pipeline, subfolder="unet", dropout=dropout)
    unet = setup.placed(unet).train()
    scheduler = diffusers.DDIMScheduler.from_pretrained(pipeline, subfolder="scheduler")
    update, network = setup.updater(list(unet.parameters())), setup.fast(unet)
    ema, images = EMAModel(unet.parameters(), foreach=setup.tuned), _images(setup, unet, batch)

    def step() -> None:
        noise = torch.randn_like(images)
        timesteps = torch.randint(0, 1000, (batch,), device=DEVICE)
        with setup.autocast():
            output = network(scheduler.add_noise(images, noise, timesteps), timesteps).sample
        update(torch.nn.functional.mse_loss(output.float(), noise))
        ema.step(unet.parameters())

    return step


def sampling(setup: Setup, pipeline: str, batch: int, steps: int) -> Work:
    unet = diffusers.UNet2DModel.from_pretrained(pipeline, subfolder="unet")
    network, images = setup.fast(setup.placed(unet).to(setup.dtype)), _images(setup, unet, batch)
    scheduler = diffusers.DDIMScheduler.from_pretrained(pipeline, subfolder="scheduler")
    scheduler.set_timesteps(steps)
    # On both sides, so that neither the network nor the scheduler waits for a copy.
    timesteps = list(zip(scheduler.timesteps, scheduler.timesteps.to(DEVICE), strict=True))

    @torch.no_grad()
    def draw() -> Any:
        x = torch.randn_like(images)
        for on_host, on_device in timesteps:
            output = network(x.to(setup.dtype), on_device.clone()).sample
            x = scheduler.step(output.float(), on_host, x).prev_sample
        return x.cpu()

    return draw

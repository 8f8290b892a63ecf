"""The step of diffusers' unconditional example, and DDIM."""

from collections.abc import Callable
from typing import Any

import diffusers
import torch
from diffusers.training_utils import EMAModel

from benchmarks.peer.setup import DEVICE, Setup, Work


def work(setup: Setup, pipeline: str, batch: int, dropout: float) -> Work:
    unet = diffusers.UNet2DModel.from_pretrained(pipeline, subfolder="unet", dropout=dropout)
    unet = setup.placed(unet).train()
    scheduler = diffusers.DDIMScheduler.from_pretrained(pipeline, subfolder="scheduler")
    update, network = setup.updater(list(unet.parameters())), setup.fast(unet)
    ema = EMAModel(unet.parameters(), foreach=setup.tuned)
    images = setup.placed(torch.randn(batch, 3, *[unet.config.sample_size] * 2))

    def train() -> None:
        noise = torch.randn_like(images)
        timesteps = torch.randint(0, 1000, (batch,), device=DEVICE)
        with setup.autocast():
            output = network(scheduler.add_noise(images, noise, timesteps), timesteps).sample
        update(torch.nn.functional.mse_loss(output.float(), noise))
        ema.step(unet.parameters())

    @torch.no_grad()
    def sample() -> Any:
        x = torch.randn_like(images)
        for timestep in scheduler.timesteps:
            output = network(x.to(setup.dtype), timestep.to(DEVICE)).sample
            x = scheduler.step(output.float(), timestep, x).prev_sample
        return x.cpu()

    def sampler(steps: int) -> Callable[[], Any]:
        unet.eval().to(setup.dtype)
        scheduler.set_timesteps(steps)
        return sample

    return Work(train, sampler)

"""diffusers training and sampling a pipeline folder, in a process of its own. Prints JSON."""

import argparse
import json
import statistics
import time
from collections.abc import Callable

import diffusers
import torch
from diffusers.training_utils import EMAModel

CUDA = torch.cuda.is_available()


def _times(call: Callable[[], None], repeats: int, rounds: int) -> tuple[float, float]:
    """The first round's seconds, and the median seconds of one call after it."""
    seconds = []
    for _ in range(rounds + 1):
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        if CUDA:
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return seconds[0], statistics.median(seconds[1:]) / repeats


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pipeline")
    parser.add_argument(
        "--options", nargs="*", default=[], choices=["bfloat16", "tuned", "compile"]
    )
    parser.add_argument("--dropout", type=float, default=0)
    for name in ("batch", "window", "rounds", "sampling-steps"):
        parser.add_argument(f"--{name}", type=int, required=True)
    arguments = parser.parse_args()
    half, tuned, compiled = (name in arguments.options for name in ("bfloat16", "tuned", "compile"))

    device = "cuda" if CUDA else "cpu"
    layout = torch.channels_last if tuned else torch.contiguous_format
    torch.backends.cudnn.benchmark = tuned
    unet = diffusers.UNet2DModel.from_pretrained(
        arguments.pipeline, subfolder="unet", dropout=arguments.dropout
    )
    unet = unet.to(device, memory_format=layout).train()
    scheduler = diffusers.DDIMScheduler.from_pretrained(arguments.pipeline, subfolder="scheduler")
    optimizer = torch.optim.AdamW(unet.parameters(), 1e-4, fused=tuned or None)
    ema = EMAModel(unet.parameters(), foreach=tuned)
    network = torch.compile(unet, mode="max-autotune" if CUDA else None) if compiled else unet
    side = unet.config.sample_size
    images = torch.randn(arguments.batch, 3, side, side, device=device).to(memory_format=layout)

    def train() -> None:
        noise = torch.randn_like(images)
        timesteps = torch.randint(0, 1000, (len(images),), device=device)
        with torch.autocast(device, torch.bfloat16, half):
            output = network(scheduler.add_noise(images, noise, timesteps), timesteps).sample
        torch.nn.functional.mse_loss(output.float(), noise).backward()
        torch.nn.utils.clip_grad_norm_(unet.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        ema.step(unet.parameters())

    @torch.no_grad()
    def sample() -> None:
        x = torch.randn_like(images)
        for timestep in scheduler.timesteps:
            output = network(x.to(unet.dtype), timestep.to(device)).sample
            x = scheduler.step(output.float(), timestep, x).prev_sample
        x.cpu()

    first, step = _times(train, arguments.window, arguments.rounds)
    memory = torch.cuda.max_memory_allocated() if CUDA else None
    unet.eval().to(torch.bfloat16 if half else torch.float32)
    scheduler.set_timesteps(arguments.sampling_steps)
    _, batch = _times(sample, 1, arguments.rounds)
    warm_up = first - arguments.window * step
    print(json.dumps({"step": step, "sampling": batch, "warm_up": warm_up, "memory": memory}))


if __name__ == "__main__":
    main()

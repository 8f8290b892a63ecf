"""Every speed benchmark in turn, at the sizes that suit this machine, and then the targets."""

from pathlib import Path

from benchmarks import counts, processes
from benchmarks.common import Found, print_header, print_row

_MODULES = "commands against_diffusers overhead autoencoder metrics kurtosis data profile".split()
_COMPILED = Path("build/compiled/h100")
# By the name that a benchmark gives its figure: the work, and its target.
_TARGETS = {
    "cifar10_kc": ("H100 step of `cifar10_kc`, as compiled", "1,500 kernels, 21 GB"),
    "celeba_kc": ("H100 step of `celeba_kc`: moved outside convolutions", "70 GB"),
    "KC's share": ("KC's part of all that those two move", "1%"),
    "accelerator": ("On an accelerator, to diffusers' best", "2×; 1.5× in personalisation"),
    "CPU": ("On a CPU, to diffusers' best", "1.2×"),
    "CPU memory": ("Peak memory of that training", "the peer's"),
    "muon": ("What Muon adds to that step", "10%"),
    "autoencoder": ("The autoencoder, to diffusers' best", "1×"),
    "fid": ("FID, to PyTorch", "1×"),
    "second start": ("Second start, to the first step", "8 s"),
}


def _counted() -> Found:
    programs = [_COMPILED / f"{recipe}.hlo" for recipe in ("cifar10_kc", "celeba_kc")]
    if not all(map(Path.exists, programs)):
        print("\nFor the compiler's counts, `make benchmark` compiles for an H100 first.")
        return {}
    (launches, small), (_, large) = map(counts.by_part, programs)
    return {
        "cifar10_kc": f"{launches.total():,} kernels, {small.total() / 1e9:.1f} GB",
        "celeba_kc": f"{(large.total() - large['convolutions']) / 1e9:.1f} GB",
        "KC's share": " and ".join(f"{x['KC'] / x.total():.1%}" for x in (small, large)),
    }


if __name__ == "__main__":
    found: Found = {}
    for module in _MODULES:
        print(f"\n## {module}\n", flush=True)
        found |= processes.apart(processes.main_of, module)
    found |= _counted()
    print_header("Work", "Now", "Target")
    for name, (work, target) in _TARGETS.items():
        print_row(work, found.get(name, "not measured"), target)

"""Every speed benchmark in turn, at the sizes that suit this machine."""

import subprocess
import sys

if __name__ == "__main__":
    for name in ("against_diffusers", "kurtosis", "overhead", "data", "profile", "metrics"):
        print(f"\n## {name}\n", flush=True)
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)

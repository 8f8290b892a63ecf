"""A `diffnat` command as a contestant."""

import jax

from benchmarks.contest import report_when_asked
from diffnat_jax import cli

if __name__ == "__main__":
    report_when_asked(lambda: (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use"))
    cli.main()

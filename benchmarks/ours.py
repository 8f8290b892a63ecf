"""Runs a `diffnat` command, then prints the device's peak memory as JSON."""

import json

import jax

from diffnat_jax import cli

if __name__ == "__main__":
    cli.main()
    print(
        json.dumps(
            {"memory": (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")}
        )
    )

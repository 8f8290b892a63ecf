"""The same as `diffnat train`."""

import sys

from diffnat_jax.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])

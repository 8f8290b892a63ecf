"""The same as `diffnat eval`."""

import sys

from diffnat_jax.cli import main

if __name__ == "__main__":
    main(["eval", *sys.argv[1:]])

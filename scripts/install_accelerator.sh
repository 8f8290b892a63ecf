#!/bin/sh
# Installs JAX's plugin for this machine's GPU or TPU, if it has one that JAX does not use yet.
package=$("$1" -c "from diffnat_jax import parallel; print(parallel.idle_accelerator() or '')" 2>/dev/null)
if [ -n "$package" ]; then
  echo "Installing $package for this machine's accelerator"
  "$1" -m pip install --quiet "$package"
fi

"""The step, the loop, checkpoints and the run directory."""

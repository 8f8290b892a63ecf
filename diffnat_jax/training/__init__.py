"""State, the step, the loop, checkpoints and logs."""

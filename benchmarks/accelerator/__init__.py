"""Everything that needs a real GPU or TPU, in one command."""

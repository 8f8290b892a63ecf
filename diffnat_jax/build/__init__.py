"""The only reader of a config: checks it, and builds the objects that it describes."""

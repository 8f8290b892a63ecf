"""What is trained and generated: a network, a process and their losses, put together."""

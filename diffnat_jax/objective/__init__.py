"""What is trained, and on which loss."""

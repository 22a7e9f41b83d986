"""Episodes, losses and the training loop."""

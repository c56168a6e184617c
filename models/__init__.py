"""Pure PyTorch: towers, losses and recipes."""

"""Tiling PyTorch's operators, and training steps made of them."""

"""The split-step solver."""

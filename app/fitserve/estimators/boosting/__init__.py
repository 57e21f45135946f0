"""Gradient-boosted trees. LightGBM grows them in a process without torch, and they are served from plain arrays."""

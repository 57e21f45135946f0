"""Frozen encoders that turn a text or a picture into an embedding. Their libraries are imported on first use."""

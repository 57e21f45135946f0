"""Optimisers. They know an objective and nothing else."""

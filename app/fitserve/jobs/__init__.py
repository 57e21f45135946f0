"""The queue and the worker."""

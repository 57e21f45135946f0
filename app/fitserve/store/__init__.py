"""Models and datasets on disk."""

"""Turns encoded rows into what one predictor computes with. Every step is stored with the model, as plain data."""

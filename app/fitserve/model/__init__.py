"""Columns, an estimator and metrics, put together."""

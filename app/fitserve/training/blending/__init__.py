"""Fits auto and boosting: several members on the same folds, joined by their out-of-fold predictions."""

"""Naive Bayes. Every variant's log likelihood is linear in the values and their squares, so one map serves all."""

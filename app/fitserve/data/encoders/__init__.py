"""From a column to numbers, as learned at fit."""

"""How good a way of fitting is, and which of several is best."""

"""The matrix of terms that linear kinds work on."""

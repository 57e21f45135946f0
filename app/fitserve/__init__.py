"""Post a table, get back a served, versioned model."""

"""From a table and a fit request to a model, with figures that fresh rows would bear out."""

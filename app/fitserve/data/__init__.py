"""Tables, column types and encoders."""

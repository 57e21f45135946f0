"""Encoders read a column by the type that was decided at fit. They lose nothing: no value is filled or scaled."""

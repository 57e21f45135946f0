"""Translates R's formula notation into the fields of a fit request. Nothing in a formula is ever evaluated."""

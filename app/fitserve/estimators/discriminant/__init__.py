"""Linear and quadratic discriminant analysis, with the unbiased covariances of R's MASS."""

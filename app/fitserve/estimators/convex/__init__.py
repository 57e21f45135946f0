"""One engine for linear, logistic, softmax, glm and maxent."""

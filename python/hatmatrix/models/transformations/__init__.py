"""Powers of the response (Box-Cox) and of regressors (Box-Tidwell), estimated with the model."""

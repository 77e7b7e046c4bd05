"""Which rows of a source a model uses, and passes over them."""

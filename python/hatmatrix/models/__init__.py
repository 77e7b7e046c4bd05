"""The models. Each is a function that takes data and returns a frozen result."""

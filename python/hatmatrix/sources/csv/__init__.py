"""Delimited text as people save it. PyArrow parses; this finds the table and checks its meaning."""

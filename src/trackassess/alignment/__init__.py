"""Bring a truth and the output of one tracker to the same steps."""

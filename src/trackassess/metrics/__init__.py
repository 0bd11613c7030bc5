"""Metric families. `family` has their interfaces, `registry` their names, and each family has a module."""

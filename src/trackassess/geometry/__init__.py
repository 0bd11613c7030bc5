"""Angles, geodesy, and the spaces in which sensors measure."""

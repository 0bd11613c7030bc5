"""Numerical methods that do not depend on the track data model."""

"""Inspection of input files, and diagnosis of why a truth and a tracker's output do not agree."""

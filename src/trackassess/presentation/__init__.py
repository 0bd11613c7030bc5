"""Figures, tables and text, each defined once for the report, notebooks, exports and the terminal."""

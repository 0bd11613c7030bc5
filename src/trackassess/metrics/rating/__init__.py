"""The 17 metrics of the DSTO paper, and its rating."""

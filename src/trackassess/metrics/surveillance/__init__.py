"""Per-report metrics of a surveillance system, overall and by zone."""

"""Plan a study's jobs, run them, and keep the result."""

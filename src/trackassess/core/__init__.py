"""Errors, the track table, result types, files and threads, which every other package uses."""

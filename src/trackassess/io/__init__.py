"""Read truth, tracks and detections into tables, and transform them into one frame of reference."""

lazy from trackassess.io.reading import read_table
lazy from trackassess.io.writing import write_table

__all__ = ["read_table", "write_table"]

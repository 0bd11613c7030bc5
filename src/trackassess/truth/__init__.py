"""Make truth from recorded data: draft it from trackers, edit it, and spawn data sets (4.1, 4.2)."""

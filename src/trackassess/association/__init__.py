"""Associate each track row with a truth row, or with none (DSTO paper, 2.1)."""

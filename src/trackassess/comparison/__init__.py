"""Which tracker is better, and with what confidence."""

"""What one model holds: its arrays, counters and compiled programs."""

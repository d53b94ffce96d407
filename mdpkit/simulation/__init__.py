"""What simulated paths say: warm-up, intervals and growth."""

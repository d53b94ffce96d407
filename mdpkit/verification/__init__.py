"""Judging policies. It knows nothing of how they were made."""

"""Learners. Only the modules that need torch import it."""

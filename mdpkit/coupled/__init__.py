"""Weakly coupled MDPs: many small ones, tied by a shared budget. Rewards are maximized."""

"""Bellman iteration on any operator: linear solvers and the certificate."""

"""A user's own simulator of components under a budget. docs/simulators.md has its protocol."""

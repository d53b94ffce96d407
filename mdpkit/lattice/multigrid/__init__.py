"""A policy's linear system on a lattice, solved with no matrix and in single precision."""

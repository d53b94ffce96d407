"""The same problem, declared so that its Lagrangian relaxation gives away less."""

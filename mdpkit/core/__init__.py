"""What every part shares: the MDP, criteria, protocols, results and errors."""

"""Model and policy files, in and out."""

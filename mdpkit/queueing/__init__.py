"""The family of multiclass queueing networks."""

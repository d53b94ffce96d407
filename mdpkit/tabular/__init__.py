"""The family of plain finite MDPs."""

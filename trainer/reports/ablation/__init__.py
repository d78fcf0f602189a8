"""Short runs that show which selection policy suits a dataset."""

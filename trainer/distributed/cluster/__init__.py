"""Running the training loop under Ray Train."""

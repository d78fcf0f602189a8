"""Storage, settings plumbing, errors, credentials and progress."""

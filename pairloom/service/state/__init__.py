"""What the service keeps: its home folder and its database."""

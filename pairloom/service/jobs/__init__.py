"""From a request for a job to the process that does it."""

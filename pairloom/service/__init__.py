"""`pairloom serve`: jobs, schedules and review over HTTP."""

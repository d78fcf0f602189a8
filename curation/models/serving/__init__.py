"""Runs a host's models in one process for each accelerator, or one for its CPU, which all of its workers feed."""

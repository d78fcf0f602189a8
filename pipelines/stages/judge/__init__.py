"""Stages that judge merged samples. Each takes segments and gives them back with more verdicts."""

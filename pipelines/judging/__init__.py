"""Stages that judge samples after their copies are merged. Each takes homes and gives them back with more verdicts."""

"""Choosing each training batch from a larger one."""

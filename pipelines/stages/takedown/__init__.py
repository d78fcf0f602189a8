"""Stages that find what a removal request covers, erase it, and keep it out of later crawls."""

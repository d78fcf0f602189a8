"""The rules of curation, as plain functions and small classes."""

# Part of the name of all staged work. Raise it when a rule gives other results for the same inputs and settings.
RULES_VERSION = 1

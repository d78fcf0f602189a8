"""The Beam jobs that wire the rules of curation together."""

"""Configs, records and table schemas. Imports nothing else of prismclip."""

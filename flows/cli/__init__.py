"""The `prismclip` command."""

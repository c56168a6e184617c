"""prismclip timed beside what a user would run instead."""

"""Sweep files: read, validated once, and turned into frozen objects."""

"""Metrics on labeled target rows. No other package reads test labels."""

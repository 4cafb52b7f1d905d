"""Refinement with user-provided target labels: sampling, fitting and accuracy estimation."""

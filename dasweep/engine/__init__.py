"""Training for packs of trials. This package imports no Ray and receives no target labels."""

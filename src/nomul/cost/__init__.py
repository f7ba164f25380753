"""Resource estimates of a network: LUT counts, budget checks and parameter statistics."""

"""Gaussian and truncated Gaussian densities. Knows nothing of calibration."""

"""Wavelet operators, sub-band kurtosis and the kurtosis concentration (KC) loss."""

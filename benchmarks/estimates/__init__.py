"""Recorded searches, and the fit of the estimates of candidates to them."""

"""The instructions and units that multiply, and which lane holds what."""

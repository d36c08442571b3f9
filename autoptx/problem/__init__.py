"""The frozen values that the rest pass around: a product, its target, its kernels and results."""

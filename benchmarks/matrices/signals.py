"""The transforms of signal processing."""

import numpy as np
import scipy.fft


def mel_bank(filters: int, bins: int, top_hertz: float = 8000) -> np.ndarray:
    """Triangular filters whose peaks are evenly spaced on the mel scale."""
    edges = 700 * np.expm1(np.linspace(0, np.log1p(top_hertz / 700), filters + 2))
    hertz = np.linspace(0, top_hertz, bins)
    return np.array([np.interp(hertz, edges[i : i + 3], [0, 1, 0]) for i in range(filters)])


def dct(points: int) -> np.ndarray:
    return np.asarray(scipy.fft.dct(np.eye(points), axis=0, norm="ortho"))


def dft(points: int) -> np.ndarray:
    return np.fft.fft(np.eye(points), axis=0, norm="ortho")

"""Two published bounds on the ε of the Poisson-sampled Gaussian mechanism.

With sample rate q and noise multiplier σ, one step draws from Q = N(0, σ²) without a unit, and from
P = (1 − q)·Q + q·N(1, σ²) with it.

Opacus has both algorithms, but importing it imports torch, which takes seconds. The tests hold these to
Opacus's figures, and check them against Google's dp-accounting.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import fft, special

Floats = NDArray[np.float64]

_LAST_TERM = -30  # the logarithm at which a series is cut off
_MAX_LOSS = 700  # beyond it, exp overflows


def renyi_divergence(q: float, sigma: float, order: float) -> float:
    """D(P‖Q) of one step: Mironov, Talwar and Zhang (2019), arXiv:1908.10530, section 3.3.

    E_Q[(P/Q)^order] is two binomial series, one on each side of the point where P's two parts are equal.
    Past the order their terms shrink and alternate in sign, so the error is below the last term.
    """
    if q == 1:
        return order / (2 * sigma**2)
    split = sigma**2 * math.log(1 / q - 1) + 0.5
    for doublings in range(5, 24):
        i = np.arange(math.ceil(order) + 2.0**doublings)
        binomials, powers = special.binom(order, i), np.stack([i, order - i])
        terms = (
            powers * math.log(q) + (order - powers) * math.log1p(-q) + (powers**2 - powers) / (2 * sigma**2)
        )
        terms += special.log_ndtr(np.stack([split - i, order - i - split]) / sigma)
        with np.errstate(divide="ignore"):  # a whole order's series ends in zeros
            terms += np.log(np.abs(binomials))
        if terms[:, -1].max() < _LAST_TERM:
            return float(special.logsumexp(terms, b=np.sign(binomials))) / (order - 1)
    return math.inf


def renyi_to_epsilon(orders: Sequence[float], divergences: Floats, delta: float) -> float:
    """At the best order: Balle et al. (2020), arXiv:1905.09982, theorem 21. A NaN bounds nothing."""
    alpha = np.array(orders)
    bounds = divergences + np.log1p(-1 / alpha) - np.log(delta * alpha) / (alpha - 1)
    return max(0.0, float(np.fmin.reduce(bounds, initial=math.inf)))


def prv_epsilon(
    q: float, sigma: float, steps: int, delta: float, *, error: float, delta_error: float, limit: float
) -> float:
    """Gopi, Lee and Wutschitz (2021), arXiv:2106.02848, theorem 5.5. Infinite where it cannot be computed.

    The privacy loss log(P/Q) is cut off at ±`limit`, rounded to a grid that is shifted to keep its mean, and
    summed over the steps by FFT. That is right to within `error` in ε and `delta_error` in δ, and both are
    charged. The theorem's remark 5.6 says how large `limit` must be.
    """
    mesh = error / math.sqrt(steps / 2 * math.log(12 / delta_error))
    half = fft.next_fast_len(math.ceil(limit / mesh) + 1, real=True)
    # The power multiplies the FFT's rounding by `steps`, so a small δ needs more than 64 bits.
    coarse = steps * math.ulp(1) > delta_error / 100
    precision: type[np.floating] = np.longdouble if coarse else np.float64
    target = delta - delta_error - steps * float(np.finfo(precision).eps)
    if target <= 0 or half * mesh > _MAX_LOSS:
        return math.inf
    losses = np.arange(-half, half) * mesh
    chances = -np.diff(_chance_above(q, sigma, (np.arange(-half, half + 1) - 0.5) * mesh)).astype(precision)
    chances /= chances.sum()
    shift = _mean_loss(q, sigma, half * mesh) - (losses * chances).sum()
    if not abs(shift) < mesh / 2:
        return math.inf
    chances = fft.fftshift(fft.irfft(fft.rfft(fft.ifftshift(chances)) ** steps))
    losses += steps * shift

    # δ(ε) = P(loss > ε) − e^ε · Q(loss > ε), solved past the last grid point where it is too large.
    losses, chances = losses[losses > 0], chances[losses > 0]
    under_p, under_q = (np.cumsum(part[::-1])[::-1] for part in (chances, chances * np.exp(-losses)))
    (too_large,) = np.nonzero(under_p - np.exp(losses) * under_q > target)
    if not len(too_large):
        return float(losses[0]) + error
    first = too_large[-1] + 1
    return math.log((under_p[first] - target) / under_q[first]) + error


def _chance_above(q: float, sigma: float, losses: Floats) -> Floats:
    """P(loss > t) for each t. A draw x has the loss log(1 − q + q·exp((2x − 1) / 2σ²)), rising with x."""
    with np.errstate(divide="ignore"):  # no draw has a loss below log(1 − q)
        x = sigma**2 * np.log(np.maximum(np.expm1(losses) + q, 0) / q) + 0.5
    chances: Floats = (1 - q) * special.ndtr(-x / sigma) + q * special.ndtr((1 - x) / sigma)
    return chances


def _mean_loss(q: float, sigma: float, limit: float) -> float:
    """Under P, of the losses within ±`limit`. An even grid integrates so smooth a function to rounding."""
    x = np.linspace(-12 * sigma, 1 + 12 * sigma, 2**15)
    density = (1 - q) * np.exp(-(x**2) / (2 * sigma**2)) + q * np.exp(-((x - 1) ** 2) / (2 * sigma**2))
    losses = np.logaddexp(special.log1p(-q), math.log(q) + (2 * x - 1) / (2 * sigma**2))
    return float(np.average(losses, weights=density * (np.abs(losses) <= limit)))

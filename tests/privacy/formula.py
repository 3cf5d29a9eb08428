import math

from scipy.optimize import brentq
from scipy.stats import norm


def epsilon_by_formula(mu, delta):
    """Balle and Wang 2018, Theorem 8, which shares no code with the accountant."""

    def excess(epsilon):
        return norm.cdf(mu / 2 - epsilon / mu) - math.exp(epsilon + norm.logcdf(-mu / 2 - epsilon / mu)) - delta

    return brentq(excess, 0, 1000, xtol=1e-12)

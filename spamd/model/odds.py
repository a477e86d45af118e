"""Probabilities and log-odds. Log-odds of 0 are an even chance, and independent evidence adds to them."""

import math


def sigmoid(log_odds: float) -> float:
    """The probability. Each branch is the form that cannot overflow on its side."""
    if log_odds > 0:
        return 1 / (1 + math.exp(-log_odds))
    odds = math.exp(log_odds)
    return odds / (1 + odds)


def logit(probability: float) -> float:
    return math.log(probability / (1 - probability))

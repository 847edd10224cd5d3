"""How much one call to a kernel may do, since Python answers a signal only between calls.

The measure is arithmetic and never the clock, and cutting the work changes no weight.
"""

_MOST_WORK = 4e9
"""Rows times weights, which one core trains on in under a second."""
_ROWS_IN_A_STEP, _WEIGHTS_IN_A_ROW = 16, 1000
"""What an optimiser's step and a row's loss cost besides, in the same units."""


def steps_in_a_call(rows: int, weights: int) -> int:
    """How many steps, each of which passes `rows` rows through networks with so many `weights`."""
    return max(1, int(_MOST_WORK / ((rows + _ROWS_IN_A_STEP) * (weights + _WEIGHTS_IN_A_ROW))))

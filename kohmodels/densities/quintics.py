"""Polynomials of degree five on [−1, 1], as tuples of coefficients from the constant up."""

from kohmodels.graphs.routines import helper

type Quintic = tuple[float, float, float, float, float, float]


@helper
def value(c: Quintic, u: float) -> float:
    """Return the polynomial at u."""
    square = u * u
    return c[0] + c[1] * u + square * (c[2] + c[3] * u + square * (c[4] + c[5] * u))


@helper
def derivative(c: Quintic) -> Quintic:
    """Return the derivative's coefficients."""
    return c[1], 2 * c[2], 3 * c[3], 4 * c[4], 5 * c[5], 0.0


@helper
def solve(c: Quintic, target: float, low: float, high: float, tolerance: float) -> float:
    """Return where the polynomial meets a target that its values at low and high bracket."""
    slope, at_low, at_high = derivative(c), value(c, low) - target, value(c, high) - target
    u = low + (high - low) * at_low / (at_low - at_high)
    for _ in range(60):
        if not low <= u <= high:  # Newton's step left the bracket.
            u = (low + high) / 2
        miss = value(c, u) - target
        if abs(miss) <= tolerance:
            break
        if (miss > 0) == (at_low > 0):
            low = u
        else:
            high = u
        step = miss / value(slope, u)
        u -= step
        if abs(step) < 1e-15:
            break
    return u if low <= u <= high else low


@helper
def next_turn(c: Quintic, start: float) -> float:
    """Return the end of the monotone stretch that begins at start."""
    slope = derivative(c)
    if abs(slope[0]) >= abs(slope[1]) + abs(slope[2]) + abs(slope[3]) + abs(slope[4]):
        return 1.0
    low = start + 1e-9  # Step off the previous turn.
    for quarter in range(4):
        high = quarter / 2 - 0.5
        if high > low:
            if (value(slope, low) > 0) != (value(slope, high) > 0):
                return solve(slope, 0.0, low, high, 0.0)
            low = high
    return 1.0

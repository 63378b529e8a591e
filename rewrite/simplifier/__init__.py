"""The simplifier: normalization, polynomials, proved shrinking and equality saturation."""

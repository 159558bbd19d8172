"""Formulas: sparse sums of smooth terms, found by stepwise search and fitted by Newton steps."""

"""Finite distributions, on which an estimand can be run and differentiated exactly."""

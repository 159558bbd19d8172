"""Learners: arrays in, predictors out."""

"""Checks of hand-derived results against exact derivatives."""

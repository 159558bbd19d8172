"""The catalogue. Each entry returns an ordinary estimand, written in the public language."""

from jaxeif.estimands.point import ate, att, treatment_mean, treatment_mean_among

__all__ = ["ate", "att", "treatment_mean", "treatment_mean_among"]

"""Check, derive and estimate efficient influence functions with JAX."""

from jaxeif import estimands
from jaxeif.checks.eif import check_eif
from jaxeif.errors import DataError, EstimandError, OverlapError, ReliabilityWarning
from jaxeif.estimation.estimate import estimate
from jaxeif.estimation.fitting.choices import Subset
from jaxeif.exact.derivatives import gateaux, influence_function
from jaxeif.exact.discrete import Discrete, mixture
from jaxeif.learners.glm import GLM
from jaxeif.learners.net import Net
from jaxeif.learners.task import LearnerError
from jaxeif.symbolic.formula import derive_eif

__all__ = [
    "GLM",
    "DataError",
    "Discrete",
    "EstimandError",
    "LearnerError",
    "Net",
    "OverlapError",
    "ReliabilityWarning",
    "Subset",
    "check_eif",
    "derive_eif",
    "estimands",
    "estimate",
    "gateaux",
    "influence_function",
    "mixture",
]

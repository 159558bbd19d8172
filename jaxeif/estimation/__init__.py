"""From a data frame to an estimate: columns, folds, cross-fitting, corrections, the result."""

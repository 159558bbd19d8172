"""All knowledge of jaxprs: recording an estimand as one, and reading it into a graph."""

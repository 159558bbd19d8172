"""Expression graphs: nodes, their algebra, the one evaluator, text and LaTeX."""

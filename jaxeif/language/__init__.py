"""What `P` offers, and how an estimand is traced to a graph."""

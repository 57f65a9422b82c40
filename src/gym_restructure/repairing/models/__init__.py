"""Models of the changed env, learned from the log: a graph of counts, and a regression."""

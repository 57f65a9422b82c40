"""Finding fixes in a twin of the changed env, where steps are free: undo, predict, search, train."""

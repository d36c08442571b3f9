"""The processes that a search runs its work in, and the work that each kind does."""

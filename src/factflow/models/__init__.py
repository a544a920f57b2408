"""A language model as editors and evaluations see it."""

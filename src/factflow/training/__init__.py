"""Training that comes before any edit: of an editor's own network, or of a base model for its task."""

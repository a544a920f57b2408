"""From a stored run to a model folder or an adapter."""

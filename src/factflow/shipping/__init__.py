"""From a stored run, or a list of facts, to a model that can be used."""

"""Manifests and the database. Imports no torch."""

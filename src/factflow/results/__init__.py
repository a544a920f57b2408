"""Manifests, the database and the report. Imports no torch."""

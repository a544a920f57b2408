"""From a config to the jobs that are still to run. Imports no torch."""

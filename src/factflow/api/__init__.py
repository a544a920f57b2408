"""What users ask for: to edit, load or ask a model, from Python or the command line."""

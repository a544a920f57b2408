"""The results folder: what is stored there, whose it is, and who may write to it."""

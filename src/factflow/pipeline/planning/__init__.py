"""From a validated config to runs, addresses and jobs. Nothing here imports torch."""

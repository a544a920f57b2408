"""From a config to finished jobs: validation, planning, and the steps that Snakemake runs."""

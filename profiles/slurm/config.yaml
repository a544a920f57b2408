# factflow run --workflow-profile slurm. docs/cluster.md says how to name an account and a partition.
executor: slurm
jobs: 64
cores: 16  # the most that a job asks for
resources: {mem_mb: 100000000, gpu: 1000}  # in all. Or the limits would be those of the login node
default-resources: {runtime: 240}  # minutes
retries: 2  # each with half as much memory again
latency-wait: 60
keep-going: true
rerun-incomplete: true
nolock: true
scheduler: greedy
quiet: [host, reason]

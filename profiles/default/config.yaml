cores: all
keep-going: true  # one failing run does not stop the others
rerun-incomplete: true
scheduler: greedy
quiet: [host, reason]

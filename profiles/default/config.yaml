cores: all
keep-going: true  # one failing run does not stop the others
rerun-incomplete: true
nolock: true  # its lock outlives a crash. The results folder has one that does not
scheduler: greedy
quiet: [host, reason]

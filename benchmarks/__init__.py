"""Speed and memory, measured against the plain algorithms. `python -m benchmarks --help` lists the parts."""

"""What each rule runs: read the inputs, call the package, write the outputs."""

"""One file per editing method, over shared parts."""

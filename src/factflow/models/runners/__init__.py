"""The two ways to run a decoder: packed rows, which are fast, and padded rows, which suit every model."""

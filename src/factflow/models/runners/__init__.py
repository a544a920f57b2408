"""The two ways to run a decoder: packed rows, which are fast, and padded rows, for models that those do not suit."""

"""From files to facts and text. Imports no torch."""

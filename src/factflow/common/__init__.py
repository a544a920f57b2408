"""What every part uses: errors, progress and the package's own files."""

"""What several editors are built from."""

"""The functions that `import factflow` offers."""

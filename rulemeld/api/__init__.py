"""What `import rulemeld` offers."""

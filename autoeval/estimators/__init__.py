"""From representations to accuracy."""

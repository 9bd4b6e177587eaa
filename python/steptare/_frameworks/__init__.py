"""What the integrations with frameworks share."""

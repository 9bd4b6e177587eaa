"""`steptare run`."""

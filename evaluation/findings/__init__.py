"""Says in sentences what the results of a view support, and how surely."""

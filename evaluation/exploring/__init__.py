"""What the explorer shows at each step of a sequence that the user builds."""

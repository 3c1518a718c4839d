"""Method kinds: how a model is prepared and asked."""

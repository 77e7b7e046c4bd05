"""How well a model predicts rows that it has not seen: new ones, or its own in turn."""

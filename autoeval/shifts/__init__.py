"""The transform engine: ops, backgrounds and recipes. It knows nothing of models."""

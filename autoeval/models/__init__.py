"""The `Model` type, the library's own networks with their training, and adapters for users' models."""

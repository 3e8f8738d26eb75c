"""Every method on real domains: digits, and collections of photographs."""

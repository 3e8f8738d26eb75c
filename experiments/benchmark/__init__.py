"""Every method on 16 real digit domains."""

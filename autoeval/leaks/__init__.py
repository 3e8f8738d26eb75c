"""Guards against one subject, or one image, on both sides of a split."""

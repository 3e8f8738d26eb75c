"""All that differs between classification and segmentation."""

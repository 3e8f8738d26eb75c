"""Reads users' files: folders, tables, array files, COCO, masks and saved outputs."""

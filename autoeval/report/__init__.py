"""Charts, and reports as HTML or PDF.

Start with `writing.py`. `content.py` builds a report from `blocks.py`, and `documents.py` lays it out.
"""

"""Figures, and reports as HTML or PDF.

Start with `writing.py`. `content.py` builds a report from the parts in `blocks.py`, which `page.py` and
`pdf.py` lay out.
"""

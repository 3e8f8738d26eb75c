"""The demo: it needs no network and no data folder."""

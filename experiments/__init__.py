"""The studies behind the manual's results. Each has a `main` that measures, and a `page` that shows."""

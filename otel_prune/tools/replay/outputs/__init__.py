"""The three forms of a report: terminal text, JSON and a page."""

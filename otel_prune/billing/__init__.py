"""Pricing a call, with pruning and without. It reads the records and writes none."""

"""The cache model, entering a call's usage, and the bill."""

"""Deciding a call, working out the changes to its request, and recording its usage."""

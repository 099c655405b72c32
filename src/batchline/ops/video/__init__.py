"""Ops on video: taking clips, and running image ops on all their frames alike."""

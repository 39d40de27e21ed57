"""Merging two branches that have each run the pipeline."""

"""Talking to models: providers, retries, pacing, prices and the local model."""

"""Run LLM jobs from Redis on Celery workers, with exactly one result for each."""

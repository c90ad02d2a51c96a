"""The same job on other queues. Each is a worker's module, and submits a file when run."""

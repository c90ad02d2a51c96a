"""The Celery app, the job lifecycle, the job kinds and the background duties."""

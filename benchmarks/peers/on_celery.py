"""Plain Celery: the threads pool, a task a ticket, and no result backend to slow it."""

from celery import Celery

from benchmarks.peers import blocking, job

app = Celery("peer", broker=job.redis_url())
app.conf.task_ignore_result = True
summarize = app.task(name="summarize")(blocking.summarize)

if __name__ == "__main__":
    for ticket in job.tickets_to_submit():
        summarize.delay(*ticket)

import click

from jobmill.cli import common
from jobmill.cli.status import show_batch


@click.command()
@common.batch_argument
@common.json_option
def command(batch_id: str, as_json: bool) -> None:
    """End a batch's jobs that haven't started as cancelled. Calls in flight finish."""
    with common.connect_to_batch(batch_id) as (_, batch):
        batch.cancel()
        show_batch(batch.status(), as_json)

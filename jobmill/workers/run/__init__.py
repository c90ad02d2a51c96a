"""The run job: one turn of a session, by an agent that remembers the earlier ones."""

from jobmill.schemas.sessions import RunOptions, TurnInput
from jobmill.workers.handler import Kind
from jobmill.workers.run.catalog import check_agents
from jobmill.workers.run.turn import take_turn

KIND = Kind(options=RunOptions, input=TurnInput, handle=take_turn, prepare=check_agents)

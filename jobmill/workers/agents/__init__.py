"""Runs smolagents CodeAgents. Importing this loads neither smolagents nor the sandbox."""

from jobmill.workers.agents.outcome import AgentRun, Step, StepLimit
from jobmill.workers.agents.runner import run_agent

__all__ = ["AgentRun", "Step", "StepLimit", "run_agent"]

"""Test your own kinds and agents with no Redis and no model. docs/kinds.md shows how."""

from jobmill.testing.harness import Harness, HarnessJob, ToolCallMade
from jobmill.testing.model import Asked, code, final_answer

__all__ = ["Asked", "Harness", "HarnessJob", "ToolCallMade", "code", "final_answer"]

"""The part of the adapter that runs on each node: the agent."""

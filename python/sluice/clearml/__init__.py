"""Keeps ClearML's lists of workers and tasks true to the machines. See docs/clearml.md."""

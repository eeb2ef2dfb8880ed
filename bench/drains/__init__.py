"""Whole drains between real processes, beside peers. scripts/bench runs this."""

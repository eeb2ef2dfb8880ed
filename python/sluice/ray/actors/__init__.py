"""The part of the adapter that runs in movable actors, and keeps their state between nodes."""

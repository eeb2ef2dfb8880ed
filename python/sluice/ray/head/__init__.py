"""The part of the adapter that runs on the head node, and hosts the core."""

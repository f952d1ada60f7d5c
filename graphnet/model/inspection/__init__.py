"""Looks at a model: its costs, health and speed, and whether backends agree."""

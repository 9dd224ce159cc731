"""HumanSR: detect a person, fit a body model to them, and render their detail."""

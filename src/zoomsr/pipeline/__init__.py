"""One job: a source of frames, the stages that process them, and a sink."""

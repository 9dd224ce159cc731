"""The devices on which models run, and the selection of one."""

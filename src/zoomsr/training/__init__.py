"""Training SMFN."""

"""From the user's paths and settings to jobs, and from jobs to results."""

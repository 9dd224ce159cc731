"""Detecting, identifying and tracking a person."""

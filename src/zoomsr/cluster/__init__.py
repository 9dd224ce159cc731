"""Encoding chunks on other machines. This is the only package that imports Ray."""

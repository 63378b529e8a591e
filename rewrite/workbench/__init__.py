"""Tools for the authors of rules: auditing, repairing, tidying and synthesizing them."""

"""Rewrite rules: their definition, their proofs and the shipped ones."""

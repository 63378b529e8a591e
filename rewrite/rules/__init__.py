"""Rewrite rules: their definition, their proofs and the shipped ones."""

from .rule import Rule, RuleError, RuleSet, parse_rules
from .shipped import shipped_rules
from .verification import verify

__all__ = ["Rule", "RuleError", "RuleSet", "parse_rules", "shipped_rules", "verify"]

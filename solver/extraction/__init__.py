"""Choosing the cheapest program in an e-graph, with each shared e-class paid for once."""

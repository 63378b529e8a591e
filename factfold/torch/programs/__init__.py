"""A traced step as plain data, made safe to recompute."""

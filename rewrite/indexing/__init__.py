"""Index expressions with as few divisions as can be found, for SymPy and the compilers that use it."""

"""Index expressions with as few divisions as can be found, for compilers that use SymPy."""

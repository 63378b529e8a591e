from solver import *  # A stand-in for static tools: never run, never shipped.

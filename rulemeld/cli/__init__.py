"""The command line: parse, call, print.

Help must be quick, so a command imports numpy, pydantic and Flower only when it runs.
"""

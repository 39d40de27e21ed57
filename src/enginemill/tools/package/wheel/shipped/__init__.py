"""Code that runs inside a wheel.

It is copied there with every module that it imports, so all of those must run on Python 3.10 with
only NumPy and the engine's runtime.
"""

"""Stores the benchmarks' results, and writes the docs' tables and chart from them."""

"""Coresets: a few rows that stand for all the others."""

"""Finds the cheapest sketch that meets `rtol`: ladders of sizes, a pilot that predicts errors, and the search."""

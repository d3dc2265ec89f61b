"""The version, which workers and the client must share."""

__version__ = "0.1.0"

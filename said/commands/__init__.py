"""The handlers of the `said` commands. Only the handlers that need torch import it."""

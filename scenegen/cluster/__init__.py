"""Run tasks on Ray. No other package imports it."""

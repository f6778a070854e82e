"""The handlers of the commands in `scenegen.cli`. Each is imported only when it runs, to keep --help fast."""

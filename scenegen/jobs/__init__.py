"""Resumable jobs that run in this process or on Ray: writing a store, exporting scenes and labeling recordings."""

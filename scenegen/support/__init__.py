"""Utilities that are independent of scenes: errors, file and table I/O, audio decoding and system resources."""

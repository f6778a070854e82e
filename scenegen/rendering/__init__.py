"""Rendering of a scene to an example: its audio, stems, RIRs and labels."""

"""Loaders for measured data: RIRs, HRTFs and array measurements, source directivities and noise recordings."""

"""The training loop that all SAID stages and the SELD network use."""

"""SAID, the Semantic Acoustic Imaging Detector (Wang, Liang, Cao and Kong, DCASE 2026), trained on scenegen."""

"""Figures, the HTML report and the stereo downmix. No other package imports matplotlib."""

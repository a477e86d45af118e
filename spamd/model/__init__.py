"""Naive Bayes variants, calibration and explanation. No I/O."""

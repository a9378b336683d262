"""Presentation of a run: terminal output, the HTML report and the model card."""

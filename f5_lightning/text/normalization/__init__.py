"""Text normalization: converts numbers, dates, abbreviations and other written forms to words."""

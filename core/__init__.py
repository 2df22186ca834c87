"""The types and plumbing that every other part of kerrlink builds on."""

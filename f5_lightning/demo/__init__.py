"""The demo's corpus: a talking clock, recorded by synthetic voices."""

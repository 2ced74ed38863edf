"""The Bessel integral and its moments, by the rule that suits the shapes at hand."""

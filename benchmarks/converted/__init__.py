"""Models as their users have them: in float32, optimised, quantised, and merged."""

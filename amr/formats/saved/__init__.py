"""The "amr" format, which gives any pair back exactly."""

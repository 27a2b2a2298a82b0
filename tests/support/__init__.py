"""What tests in more than one folder share. A helper for one folder lies beside its tests."""

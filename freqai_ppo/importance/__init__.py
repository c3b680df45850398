"""What a policy relies on."""

"""What features say of later returns, with no agent."""

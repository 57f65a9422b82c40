"""What every part shares: episodes, policies, spaces, features and words."""

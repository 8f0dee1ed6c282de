"""Changes that people and deploys make, each in one transaction with its audit entries."""

"""The one ServerApp."""

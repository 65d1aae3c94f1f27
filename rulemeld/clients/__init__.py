"""The one ClientApp and the gate that all outbound data passes."""

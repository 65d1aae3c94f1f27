"""meld's search under differential privacy. It sees noisy totals, and knows no mechanism."""

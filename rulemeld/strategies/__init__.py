"""The server's algorithms. They see messages, never a site's rows."""

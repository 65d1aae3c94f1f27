"""Starting and stopping processes, and every use of Flower's private parts."""

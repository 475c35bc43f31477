"""Shows that a graph gives its model's outputs, and whether its samples are independent."""

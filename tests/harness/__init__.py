"""A closed network of mock hosts, and a box in which an agent runs with or without the guard."""

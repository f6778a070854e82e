"""Loading of YAML settings, such as recipes and training configs, into validated and immutable models."""

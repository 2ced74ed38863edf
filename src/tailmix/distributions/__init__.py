"""The laws, as pytrees."""

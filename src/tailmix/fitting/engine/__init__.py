"""Maximum likelihood for any model with the interface in `model.py`. It knows no law."""

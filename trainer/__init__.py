"""Training and evaluating SigLIP encoders."""

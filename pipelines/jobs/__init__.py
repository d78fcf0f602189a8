"""The jobs that users start. Each is a short list of stages."""

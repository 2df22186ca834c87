"""The transmitter, the classic receiver stages, the `Receiver` and its scores."""

"""Publishing, subscribing and OTLP over gRPC."""

"""What a caller does with a connection: calls, transactions, pipelines, streams and COPY."""

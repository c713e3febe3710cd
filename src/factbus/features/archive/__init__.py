"""Moving old records to Parquet files, in a folder or on S3, and reading them back."""

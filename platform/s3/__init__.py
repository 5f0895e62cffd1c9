"""`s3://` for data and results. Only the driver's machine talks to S3; all else sees folders."""

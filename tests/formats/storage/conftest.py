from tests.support.servers import bucket, s3, web

__all__ = ["bucket", "s3", "web"]

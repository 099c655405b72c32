"""S3 and Google Cloud Storage. Their file systems' own ranged reads do not say which range or version has come."""

from collections.abc import Mapping
from typing import Any

from batchline.storage.remote.servers import REQUESTS_AT_ONCE, AsyncServer, ByteRange, RangeAnswer


class S3Server(AsyncServer):
    """Through s3fs."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        config = {"max_pool_connections": REQUESTS_AT_ONCE} | dict(options.get("config_kwargs") or {})
        super().__init__({**options, "config_kwargs": config})

    async def request_range(self, fs: Any, asked: ByteRange) -> RangeAnswer | None:
        bucket, key, _ = fs.split_path(asked.address.url)
        response = await fs._call_s3("get_object", fs.req_kw, Bucket=bucket, Key=key, Range=asked.header)
        try:
            if "ContentRange" not in response:
                return None
            return RangeAnswer.checked(asked, await response["Body"].read(), response["ContentRange"], response["ETag"])
        finally:
            response["Body"].close()


class GcsServer(AsyncServer):
    """Through gcsfs."""

    async def request_range(self, fs: Any, asked: ByteRange) -> RangeAnswer | None:
        headers, data = await fs._call("GET", fs.url(asked.address.url), headers={"Range": asked.header})
        if "Content-Range" not in headers and len(data) > asked.size:  # as for objects that are stored with gzip
            return None
        return RangeAnswer.checked(asked, data, headers.get("Content-Range"), headers.get("ETag"))

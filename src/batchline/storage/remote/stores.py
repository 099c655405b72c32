"""S3 and Google Cloud Storage. Their file systems' own ranged reads do not say which range or version has come."""

import os
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from batchline.storage.remote.servers import REQUESTS_AT_ONCE, ByteRange, RangeAnswer, Server
from batchline.storage.remote.urls import Address


class StoreServer(Server):
    """All threads of a process share one client, where older releases of fsspec would make one for each."""

    _client: tuple[int, Any] = 0, None  # with the process that it belongs to

    def client(self, address: Address) -> Any:
        if self._client[0] != os.getpid():
            self._client = os.getpid(), super().client(address)
        return self._client[1]


class S3Server(StoreServer):
    """Through s3fs."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        config = {"max_pool_connections": REQUESTS_AT_ONCE} | dict(options.get("config_kwargs") or {})
        super().__init__({**options, "config_kwargs": config})

    def read(self, asked: ByteRange) -> RangeAnswer | None:
        from fsspec.asyn import sync

        async def take(response: Any) -> RangeAnswer | None:
            with closing(response["Body"]) as body:
                if "ContentRange" not in response:
                    return None
                return RangeAnswer.checked(asked, await body.read(), response["ContentRange"], response["ETag"])

        def request(fs: Any) -> Any:
            bucket, key, _ = fs.split_path(asked.address.url)
            return sync(fs.loop, take, fs.call_s3("get_object", fs.req_kw, Bucket=bucket, Key=key, Range=asked.header))

        answer: RangeAnswer | None = self.attempt(asked.address, request)
        return answer


class GcsServer(StoreServer):
    """Through gcsfs."""

    def read(self, asked: ByteRange) -> RangeAnswer | None:
        def request(fs: Any) -> RangeAnswer | None:
            headers, data = fs.call("GET", fs.url(asked.address.url), headers={"Range": asked.header})
            if "Content-Range" not in headers and len(data) > asked.size:  # as for objects that are stored with gzip
                return None
            return RangeAnswer.checked(asked, data, headers.get("Content-Range"), headers.get("ETag"))

        return self.attempt(asked.address, request)

"""Ops on audio. Each tells its output's length without decoding, which buckets rely on."""

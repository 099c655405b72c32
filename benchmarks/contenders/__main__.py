"""Run one contender in this process, and print its figures as JSON."""

import importlib
import json
import sys
from pathlib import Path

from benchmarks import measures

data, subject, arguments, measure = json.loads(sys.argv[1])
module, function = subject.split(".")
result = getattr(importlib.import_module(f"{__package__}.{module}"), function)(Path(data), *arguments)
print(json.dumps(getattr(measures, measure)(result) if callable(result) else result), flush=True)

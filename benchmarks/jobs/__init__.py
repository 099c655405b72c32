"""Every job: its data, its contenders and its targets. Each module here has a table of them, named JOBS."""

import importlib
import pkgutil

JOBS = {
    name: job
    for module in pkgutil.iter_modules(__path__)
    for name, job in importlib.import_module(f"{__name__}.{module.name}").JOBS.items()
}

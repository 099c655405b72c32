"""Copy the manual into build/pages, and have Zensical build build/site from it. Any broken link fails."""

import shutil
import subprocess
import sys

from docsite import ROOT, api
from docsite.pages import collect, navigation_faults

contents, broken = collect(ROOT)
broken += navigation_faults((ROOT / "mkdocs.yml").read_text(encoding="utf-8"), contents)
if broken:
    sys.exit("\n".join(broken))
contents["reference/api.md"] = api.with_details(contents["reference/api.md"].decode()).encode()
contents["style.css"] = (ROOT / "docsite/style.css").read_bytes()

staged = ROOT / "build/pages"
shutil.rmtree(staged, ignore_errors=True)
for name, content in contents.items():
    (staged / name).parent.mkdir(parents=True, exist_ok=True)
    (staged / name).write_bytes(content)
if subprocess.call([sys.executable, "-m", "zensical", "build", "--clean", "--strict"], cwd=ROOT):
    sys.exit(1)
print("The manual is in build/site. To read it: python -m http.server --bind 127.0.0.1 --directory build/site")

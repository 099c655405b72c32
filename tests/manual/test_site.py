"""What `make docs` hands to the site's generator, and the API reference."""

import batchline as bl
from docsite import ROOT, api
from docsite.pages import collect, navigation_faults

API = api.PAGE.read_text(encoding="utf-8")


def repository(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())
    return root


def test_every_link_and_every_entry_of_the_navigation_leads_to_a_file():
    contents, broken = collect(ROOT)
    assert broken + navigation_faults((ROOT / "mkdocs.yml").read_text(encoding="utf-8"), contents) == []


def test_files_outside_the_manual_become_pages(tmp_path):
    files = {
        "README.md": "[a](docs/guides/a.md#top) [all](examples) [far](https://example.org/x)",
        "docs/guides/a.md": "[code](../../examples/x.py) [ci](../../.ci/run) ![](../b.svg) [up](#top)",
        "docs/b.svg": "<svg/>",
        "examples/x.py": "ops[0](image)\n",
        ".ci/run": "make\n",
        "unlinked.py": "",
    }
    contents, broken = collect(repository(tmp_path, files))
    assert broken == []
    assert {name: content.decode() for name, content in contents.items()} == {
        "repository/README.md": "[a](../guides/a.md#top) [all](examples.md) [far](https://example.org/x)",
        "guides/a.md": "[code](../repository/examples/x.py.md) [ci](../repository/ci/run.md) ![](../b.svg) [up](#top)",
        "b.svg": "<svg/>",
        "repository/examples.md": "# `examples`\n\n- [`x.py`](examples/x.py.md)\n",
        "repository/examples/x.py.md": "# `examples/x.py`\n\n````py\nops[0](image)\n````\n",
        "repository/ci/run.md": "# `.ci/run`\n\n````\nmake\n````\n",
    }


def test_broken_links_are_named_and_code_is_passed_over(tmp_path):
    files = {"README.md": "![](gone.png) `f[0](x)`\n```\ng[1](y)\n```", "docs/a.md": "[`b`](b.md#top)"}
    assert sorted(collect(repository(tmp_path, files))[1]) == [
        "README.md links to gone.png, which does not exist.",
        "docs/a.md links to b.md, which does not exist.",
    ]


def test_a_linked_file_may_hold_a_fence_of_its_own(tmp_path):
    files = {"README.md": "[x](x.py)", "x.py": 'FENCE = "```"\nops[0](image)\n'}
    assert collect(repository(tmp_path, files))[1] == []


def test_the_navigation_and_the_pages_must_agree():
    config = "nav:\n  - Home: index.md\n  - Guides:\n      - guides/gone.md\n  - repository/README.md\n"
    assert navigation_faults(config, ["index.md", "new.md", "a.png", "repository/README.md", "repository/x.py.md"]) == [
        "mkdocs.yml lists guides/gone.md, which does not exist.",
        "docs/new.md is not in the nav of mkdocs.yml.",
    ]


def test_the_api_reference_has_every_public_name_once():
    listed = [name for name, _ in api.ROW.findall(API) if name.startswith(("bl.", "dataiter."))]
    public = [f"bl.{name}" for name in bl.__all__] + [f"dataiter.{name}" for name in bl.dataiter.__all__]
    assert sorted(listed) == sorted(public), "Add a row to docs/reference/api.md, and run `python -m docsite.api`."


def test_its_summaries_are_those_of_the_docstrings():
    assert api.with_summaries(API) == API, "Run `python -m docsite.api`."


def test_on_the_site_each_row_leads_to_its_docstring():
    lines = api.with_details("| Name | Summary |\n|---|---|\n| `bl.open` | Open. |\n\nMore.\n").splitlines()
    assert lines[2:5] == ["| [`bl.open`](#batchline.open) | Open. |", "", "::: batchline.open"]

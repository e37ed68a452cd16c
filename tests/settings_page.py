"""docs/settings.md is made from the settings' own descriptions: `python -m tests.settings_page` rewrites it."""

from pathlib import Path

from mmr_dist.core.kinds import KINDS, get_settings_class

PAGE = Path(__file__).parents[1] / "docs/settings.md"

INTRODUCTION = """# Settings

The defaults are meant for all data. Change one with `--set KEY=VALUE`, or under `[settings]` in a
[job file](clusters.md#job-files). `--recipe paper` starts from the published method's values, which are shown where
they differ. A list is written `1,2,4`. A bundle's manifest records every setting. Every kind also takes
[`label_map=FILE.csv`](labels.md#overriding-it).

```sh
mmr settings logo
mmr train logo badges --name badges --recipe paper --set members=5
```
"""
VEHICLE = """
A vehicle job also takes every setting above, as `detector.KEY`, `make_model.KEY` and `logo.KEY`; `mmr settings vehicle`
shows their defaults there. `negatives`, `filters`, `rounds`, `keep` and `boxes` need no prefix.
"""


def render_page():
    text = INTRODUCTION
    for kind in KINDS:
        text += f"\n## {kind}\n{VEHICLE * (kind == 'vehicle')}\n| Setting | Default | Paper | |\n|---|---|---|---|\n"
        for name, default, paper, description in get_settings_class(kind).list_settings():
            if not name.startswith(("detector.", "make_model.", "logo.")):
                default, paper = (value.replace(",", ", ") for value in (default, paper * (paper != default)))
                text += f"| `{name}` | {default} | {paper} | {description} |\n"
    return text


if __name__ == "__main__":
    PAGE.write_text(render_page())

"""`mmr bundles`."""

from dataclasses import asdict
from typing import Annotated, Any

import typer

from mmr_dist.cli.common import BundleArgument, HomeOption, JsonOption, print_json, print_output, print_table
from mmr_dist.core.errors import InputError
lazy from mmr_dist.bundle.format import REPORT
lazy from mmr_dist.bundle.references import BundleReference, resolve_bundle
lazy from mmr_dist.bundle.registry import Registry
lazy from mmr_dist.core.settings import flatten_mapping
lazy from mmr_dist.evaluation.formatting import format_headline, format_manifest_metrics, format_pruning
lazy from mmr_dist.stages import pruning

bundles = typer.Typer(help="List, inspect, promote, roll back and prune versions.", no_args_is_help=True)

OptionalName = Annotated[str | None, typer.Argument(metavar="[NAME]", help="Default: every name.")]
AliasOption = Annotated[str, typer.Option("--alias", metavar="ALIAS", help="The alias to move.")]
WhyOption = Annotated[str, typer.Option("--why", metavar="TEXT", help="A reason, kept in the history.")]

_MAX_DISPLAYED_LABELS = 30
_MAX_DISPLAYED_EVENTS = 10


@bundles.command("list")
def list_versions(name: OptionalName = None, home: HomeOption = None, as_json: JsonOption = False) -> None:
    """List the versions, with their aliases and metrics."""
    registry = Registry(home)
    if name:
        registry.resolve(name, "latest")
    rows = [
        row
        for bundle_name in ([name] if name else registry.list_names())
        for row in _list_version_rows(registry, bundle_name)
    ]
    if as_json:
        print_json(rows)
    elif not rows:
        print_output(f"There are no bundles in {registry.home}. Make one with `mmr train`.")
    else:
        table = [["BUNDLE", "KIND", "CREATED (UTC)", "HELD OUT", "TEST", "ALIASES"]]
        for row in rows:
            metrics = [
                format_headline(row["metrics"][key]) if key in row["metrics"] else "" for key in ("held_out", "test")
            ]
            aliases = ", ".join(row["aliases"] + ["(rolled back)"] * row["rolled_back"])
            table.append([row["bundle"], row["kind"], row["created"][:16].replace("T", " "), *metrics, aliases])
        print_table(table)


@bundles.command()
def show(bundle: BundleArgument, home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Show a version's metrics, labels, settings and history."""
    stored, registry = resolve_bundle(bundle, home), Registry(home)
    manifest = stored.manifest
    registered = stored.uri == registry.get_uri(manifest.name, manifest.version)
    events = registry.read_history(manifest.name) if registered else []
    aliases = _find_aliases(registry.read_state(manifest.name).aliases, manifest.version) if registered else []
    if as_json:
        history = [event.model_dump(mode="json", exclude={"state"}) for event in events]
        registry_fields = {"bundle": manifest.reference, "path": stored.uri, "aliases": aliases, "history": history}
        print_json(manifest.model_dump(mode="json") | registry_fields)
        return
    print_output(f"{manifest.reference}: a {manifest.kind} model, recipe {manifest.recipe}, seed {manifest.seed}")
    for line in format_manifest_metrics(manifest.metrics):
        print_output(line)
    labels = ", ".join(manifest.labels[:_MAX_DISPLAYED_LABELS]) + ", ..." * (
        len(manifest.labels) > _MAX_DISPLAYED_LABELS
    )
    details = {
        "Created": f"{manifest.created:%Y-%m-%d %H:%M} UTC",
        "Aliases": ", ".join(aliases),
        "Held out": manifest.metrics.get("held_out", {}).get("method"),
        f"Labels ({len(manifest.labels)})": labels,
        "Settings": " ".join(f"{key}={value}" for key, value in flatten_mapping(manifest.settings).items()),
        "Path": stored.uri,
        "Report": f"{stored.uri}/{REPORT}" if REPORT in manifest.files else None,
    }
    print_table([[f"{title}:", value] for title, value in details.items() if value])
    if events:
        print_output(f"History of {manifest.name}:")
    for event in events[-_MAX_DISPLAYED_EVENTS:]:
        versions = ", ".join(map(str, event.removed or [event.version]))
        print_output(
            f"  {event.time:%Y-%m-%d %H:%M} {event.action} {versions} {event.alias or ''} ({event.who}) {event.why}"
        )


@bundles.command()
def promote(
    bundle: Annotated[str, typer.Argument(metavar="BUNDLE", help="NAME:3 or NAME@latest. NAME alone is the latest.")],
    alias: AliasOption = "production",
    why: WhyOption = "",
    home: HomeOption = None,
) -> None:
    """Point an alias at a version, without the gate."""
    registry, reference = Registry(home), BundleReference.parse(bundle)
    version = (
        registry.resolve(reference.name, reference.alias or "latest")
        if reference.version is None
        else reference.version
    )
    event = registry.promote(reference.name, version, alias=alias, why=why)
    suffix = f" It was {reference.name}:{event.previous}." if event and event.previous else ""
    if event and event.previous in event.state.rolled_back:
        suffix += " That version will not be promoted automatically."
    print_output(f"{reference.name}@{alias} is {'now' if event else 'already'} {reference.name}:{version}.{suffix}")


@bundles.command()
def rollback(
    name: Annotated[str, typer.Argument(metavar="NAME", help="NAME, or NAME@alias.")],
    alias: AliasOption = "production",
    why: WhyOption = "",
    home: HomeOption = None,
) -> None:
    """Move an alias back to its previous version."""
    reference = BundleReference.parse(name)
    if reference.version is not None:
        raise InputError(f"A rollback goes one step back, so give the name alone. To choose, promote {name}.")
    event = Registry(home).rollback(reference.name, alias=reference.alias or alias, why=why)
    print_output(
        f"{reference.name}@{event.alias} is {reference.name}:{event.version} again. "
        f"{reference.name}:{event.previous} will not be promoted automatically."
    )


@bundles.command()
def prune(
    name: OptionalName = None,
    keep: Annotated[int, typer.Option(min=1, metavar="N", help="How many of the newest versions stay.")] = 5,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would go, and remove nothing.")] = False,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Delete old versions and stores. Aliased versions, rollback targets and running jobs are kept."""
    registry = Registry(home)
    names = pruning.list_prunable_names(registry)
    if name and name not in names:
        registry.resolve(name, "latest")
    results = [
        asdict(pruning.prune_model(registry, bundle_name, keep, dry_run=dry_run))
        for bundle_name in ([name] if name else names)
    ]
    if as_json:
        print_json(results)
    else:
        lines = [format_pruning(**result, dry_run=dry_run) for result in results]
        for line in lines or [f"There is nothing in {registry.home}."]:
            print_output(line)


def _list_version_rows(registry: Registry, name: str) -> list[dict[str, Any]]:
    state = registry.read_state(name)
    rows = []
    for version in registry.list_versions(name):
        try:
            details = registry.open(name, version).manifest.model_dump(mode="json")
        except InputError:
            details = {"kind": "(damaged)", "created": "", "metrics": {}}
        rows.append(
            {"bundle": f"{name}:{version}", "name": name, "version": version, "path": registry.get_uri(name, version)}
            | {key: details[key] for key in ("kind", "created", "metrics")}
            | {"aliases": _find_aliases(state.aliases, version), "rolled_back": version in state.rolled_back}
        )
    return rows


def _find_aliases(aliases: dict[str, int], version: int) -> list[str]:
    return [alias for alias, target in aliases.items() if target == version]
